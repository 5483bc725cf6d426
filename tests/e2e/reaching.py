"""Guest code that tries to connect, and says what came of it."""

import json

PRELUDE = """
import errno, socket
def call(host, port, order=b""):
    connection = socket.create_connection((host, port), timeout=50)
    greeting = connection.makefile("rb", buffering=0).readline()
    connection.sendall(order + b"\\n" if order else b"")
    return connection, greeting.decode().strip()
def reach(host, port):
    try:
        connection, greeting = call(host, port)
        connection.close()
        return greeting
    except socket.gaierror:
        return "no name"
    except OSError as error:
        return errno.errorcode.get(error.errno, "timeout")
"""
REACH = PRELUDE + "def main(places): return [reach(*place) for place in places]"


def reach_by_cli(account, places, *flags, **options):
    arguments = json.dumps({"places": places})
    done = account.hutch("run", "-", "--json", "--args", arguments, *flags, stdin=REACH, **options)
    assert done.returncode == 0, done
    reply = json.loads(done.stdout)
    return reply["result"], reply["refused_hosts"]
