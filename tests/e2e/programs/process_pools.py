import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass


@dataclass
class Square:
    area: int


def square(side):
    return Square(side * side)


def main():
    for method in "fork", "spawn", "forkserver":
        with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
            print(method, list(pool.map(square, range(3))))
    with multiprocessing.Pool(2) as pool, multiprocessing.Manager() as manager:
        print(manager.list(pool.map(square, range(3))))


if __name__ == "__main__":
    main()
