import atexit
import threading
import time
from concurrent.futures import ThreadPoolExecutor


def outlive_main():
    threading.main_thread().join()
    print("the thread outlived the script")


atexit.register(print, "atexit comes after the threads")
with ThreadPoolExecutor(4) as pool:
    print(list(pool.map(abs, range(-4, 0))))
failing = threading.Thread(target=lambda: 1 / 0, name="failing")
failing.start()
failing.join()
threading.Thread(target=time.sleep, args=[600], daemon=True).start()
threading.Thread(target=outlive_main).start()
print("the script ends")
