"""FTP and SFTP servers on loopback. Each serves one folder, and yields its URL with a dummy password."""

import contextlib
import os
import socket
import threading
from unittest import mock


@contextlib.contextmanager
def ftp_server(folder):
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.ioloop import IOLoop
    from pyftpdlib.servers import FTPServer

    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()

    Handler.authorizer.add_user("me", "dummy", str(folder), perm="elradfmw")
    server, stopping = FTPServer(("127.0.0.1", 0), Handler, IOLoop()), threading.Event()

    def serve():
        while not stopping.is_set():
            server.ioloop.loop(0.01, blocking=False)

    (thread := threading.Thread(target=serve)).start()
    try:
        yield f"ftp://me:dummy@127.0.0.1:{server.address[1]}"
    finally:
        stopping.set()
        thread.join()
        server.close_all()


@contextlib.contextmanager
def sftp_server(folder):
    import fsspec
    import paramiko

    def on_disk(action):
        """A method that is given paths within `folder`, and answers a failure with SFTP's code for it."""

        def method(_, *arguments):
            try:
                result = action(*(f"{folder}/{one}" if isinstance(one, str) else one for one in arguments))
            except OSError as error:
                return paramiko.SFTPServer.convert_errno(error.errno)
            return paramiko.SFTP_OK if result is None else result

        return method

    def attributes(path):
        return paramiko.SFTPAttributes.from_stat(os.stat(path), os.path.basename(path))

    def handle(path, flags, _):
        opened = paramiko.SFTPHandle(flags)
        opened.readfile = opened.writefile = os.fdopen(os.open(path, flags), "wb" if flags & os.O_WRONLY else "rb")
        return opened

    class Files(paramiko.SFTPServerInterface):
        stat = on_disk(attributes)
        list_folder = on_disk(lambda path: [attributes(f"{path}/{name}") for name in os.listdir(path)])
        open = on_disk(handle)
        remove = on_disk(os.remove)
        posix_rename = on_disk(os.replace)
        mkdir = on_disk(lambda path, _: os.mkdir(path))

    class Login(paramiko.ServerInterface):
        def check_auth_password(self, username, password):
            return paramiko.AUTH_SUCCESSFUL

        def check_channel_request(self, kind, chanid):
            return paramiko.OPEN_SUCCEEDED

    def serve():
        with contextlib.suppress(OSError):
            while True:
                client = listener.accept()[0]
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                transport = stack.enter_context(paramiko.Transport(client))
                transport.add_server_key(paramiko.ECDSAKey.generate())
                transport.set_subsystem_handler("sftp", paramiko.SFTPServer, Files)
                transport.start_server(server=Login())

    options = {"look_for_keys": False, "allow_agent": False}
    with contextlib.ExitStack() as stack, mock.patch.dict(fsspec.config.conf, sftp=options):
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        stack.callback(listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=serve, daemon=True).start()
        yield f"sftp://me:dummy@127.0.0.1:{listener.getsockname()[1]}"
