"""The survey of the standard library under wasm, from which docs/wasm.md takes its figures."""

IMPORT_ALL = """
    import sys, warnings
    def main():
        warnings.simplefilter("ignore")
        names = [name for name in sorted(sys.stdlib_module_names) if not name.startswith("_")]
        failing = []
        for name in set(names) - {"antigravity"}:
            try:
                __import__(name)
            except ImportError:
                failing.append(name)
        return len(names), sorted(failing)
"""

# An expression for each module that needs more than Python to work, and the value that it has.
EXERCISES = {
    "asyncio": ("asyncio.run(asyncio.wait_for(asyncio.sleep(0.01, 'slept'), 5))", "slept"),
    "codecs": ("codecs.encode('日本', 'shift_jis').hex()", "93fa967b"),
    "decimal": ("str(decimal.Decimal(1) / 7)", "0.1428571428571428571428571429"),
    "gzip": ("gzip.decompress(gzip.compress(b'text' * 99)).count(b'text')", 99),
    "hashlib": ("hashlib.sha256(b'abc').hexdigest()[:16]", "ba7816bf8f01cfea"),
    "hmac": (
        "hmac.new(b'Jefe', b'what do ya want for nothing?', 'md5').hexdigest()[:8]",
        "750c783e",
    ),
    "pickle": ("pickle.loads(pickle.dumps({'a': [1.5]}))", {"a": [1.5]}),
    "select": ("select.select([], [1], [], 0)[1]", [1]),
    "shelve": ("shelve.open('shelf').setdefault('key', [1])", [1]),
    "sqlite3": ("sqlite3.connect('file.db').execute('select 6 * 7').fetchone()[0]", 42),
    "tempfile": ("tempfile.TemporaryFile().write(b'four')", 4),
    "unicodedata": ("unicodedata.name('é')", "LATIN SMALL LETTER E WITH ACUTE"),
    "uuid": ("uuid.uuid4().version", 4),
    "xml.etree.ElementTree": ("xml.etree.ElementTree.fromstring('<a b=\"c\"/>').get('b')", "c"),
    "zlib": ("zlib.crc32(b'123456789')", 0xCBF43926),
    "zoneinfo": ("zoneinfo.ZoneInfo('UTC').key", "UTC"),
}
