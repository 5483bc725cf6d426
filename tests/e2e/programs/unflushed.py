import ctypes
import sys

text = open("text.txt", "w")
text.write("never closed")
nested = {"file": open("bytes.bin", "wb")}
nested["file"].write(b"\x00\xff")
sys.stdout = open(1, "w", closefd=False)
print("buffered, with no final newline", end="")
ctypes.CDLL(None).dprintf(2, b"from C\n")
