"""Starts real ranks on this machine, with no network but loopback."""

import os
import subprocess
import sys

from s3_server import free_ports

ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
}


def launch(*command, check=True, timeout=300):
    """A launcher passes SIGTERM on to its ranks, so none outlives a test that times out."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": os.environ | ENVIRONMENT}
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, **options) as process:
        try:
            output, errors = process.communicate(timeout=timeout)
        finally:
            process.terminate()
    assert not check or process.returncode == 0, output + errors
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def mpirun(processes, *command, **options):
    return launch("mpirun", "-n", processes, *command, **options)


def torchrun(processes, *script, **options):
    address = ["--master-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}", "--local-addr=127.0.0.1"]
    return launch(
        sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}", *address, *script, **options
    )
