"""A node agent that watches beside the kubelet, says what it would do, and changes nothing."""

import argparse
import logging
import signal
import threading

from agent import Agent
from endpoints import Server
from pod_source import PodSource

from nodekit import Host, NodekitError

log = logging.getLogger("agent")


def main() -> None:
    signals = {signal.SIGTERM, signal.SIGINT}
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)  # Threads inherit this; sigwait gets them.
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="/", help="where the host's files are")
    parser.add_argument("--endpoint", help="the runtime's socket (default: the kubelet's)")
    parser.add_argument("--node", default="", help="this node's name")
    parser.add_argument("--pods", help="a file, directory or URL (default: the API server)")
    parser.add_argument("--address", default="127.0.0.1", help="where to listen")
    parser.add_argument("--port", type=int, default=9750)
    args = parser.parse_args()
    try:
        source = PodSource(args.pods, node=args.node)
        agent = Agent(source, host=Host(args.root), endpoint=args.endpoint)
        server = Server(agent, args.address, args.port)
    except (NodekitError, OSError, OverflowError, ValueError) as error:
        parser.error(str(error))

    log.info("listening on %s port %d", *server.server_address[:2])
    threading.Thread(target=server.serve_forever, daemon=True).start()
    running = agent.tasks.start()

    log.info("stopping on %s", signal.Signals(signal.sigwait(signals)).name)
    log.setLevel(logging.WARNING)  # What fails from here on is not the node's fault.
    agent.runtime.close()  # It ends the calls that hang.
    # A read of the pods cannot be interrupted. There is nothing to save, so do not wait for it.
    stopping = threading.Thread(target=running.close, daemon=True)
    stopping.start()
    stopping.join(timeout=2)


if __name__ == "__main__":
    main()
