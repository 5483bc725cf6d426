import asyncio
import signal


async def shout(reader, writer):
    writer.write((await reader.readline()).upper())
    writer.close()


async def talk():
    async with await asyncio.start_server(shout, "127.0.0.1") as server:
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        writer.write(b"hello\n")
        print(await reader.read())
        writer.close()
    child = await asyncio.create_subprocess_shell("exit 7")
    print(await asyncio.gather(child.wait(), asyncio.to_thread(sum, [1, 2])))
    arrived = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, arrived.set)
    signal.raise_signal(signal.SIGUSR1)
    print(await arrived.wait())


asyncio.run(talk())
