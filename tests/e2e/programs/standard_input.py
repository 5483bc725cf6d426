import sys

print(repr(input("prompt> ")))
print(repr(sys.stdin.read()))
input()
