import json


def raw(value):
    """Bytes as they are, text as UTF-8, and anything else as JSON."""
    if isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value)).encode()


def parts(*values):
    """See take_part in fuzz.h."""
    return b"\n~\n".join(map(raw, values))


class Target:
    """`sources` are patterns within src, which give the dictionary and the measure of coverage.

    `cost` is roughly the time that an input takes, relative to the quickest targets'.
    """

    def __init__(self, sources, *seeds, program="server", cost=1):
        self.sources = sources.split()
        self.seeds = [raw(seed) for seed in seeds]
        self.program = program
        self.cost = cost
