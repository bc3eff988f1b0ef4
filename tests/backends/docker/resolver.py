"""A resolver that knows no name, and prints each question in hex. It ends with its input."""

import select
import socket
import sys

udp, tcp = socket.socket(type=socket.SOCK_DGRAM), socket.create_server(("", 53))
udp.bind(("", 53))
print("ready", flush=True)
while sys.stdin not in (ready := select.select([sys.stdin, udp, tcp], [], [])[0]):
    if udp in ready:
        question, client = udp.recvfrom(4096)
        udp.sendto(question[:2] + b"\x81\x83" + question[4:], client)
    else:
        with tcp.accept()[0] as connection:
            question = connection.recv(4096)
    print(question.hex(), flush=True)
