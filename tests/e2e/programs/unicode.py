import locale
import os
import sys
from pathlib import Path

print("héllo 世界 🐇", sys.getfilesystemencoding(), locale.getpreferredencoding())
Path("名前.txt").write_text("ünï")
print(sorted(os.listdir()), Path("名前.txt").read_bytes())
print("\ud800", file=sys.stderr)
print("\ud800")
