import lzma
import os
import tempfile
import typing
import weakref


class Noisy:
    def __del__(self):
        print("deleted, with globals intact:", os.sep)


def suspended():
    try:
        yield
    finally:
        print("generator closed")


noisy = Noisy()
generator = suspended()
next(generator)
weakref.finalize(noisy, print, "finalize")
# A cache in a preloaded module now leads back to this one.
Alias = typing.Iterable[Noisy]
scratch = tempfile.NamedTemporaryFile(dir=".")
archive = lzma.open("unclosed.xz", "w", preset=0)
archive.write(b"needs its trailer")
