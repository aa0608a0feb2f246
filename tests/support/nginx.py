"""nginx in front of one server or several."""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.machine import accepts, free_port, tool, wait_for


@contextmanager
def nginx(upstreams, directives="proxy_buffering off;", *, tls="", policy=""):
    """Gives its port. By default it sends each request to the next of `upstreams`."""
    port = free_port()
    servers = " ".join(f"server {url.removeprefix('http://')};" for url in upstreams)
    with tempfile.TemporaryDirectory() as folder:
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        temporary = " ".join(f"{kind}_temp_path {folder};" for kind in kinds)
        Path(folder, "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log off; {temporary}
                upstream replicas {{ {policy} {servers} }}
                server {{
                    listen 127.0.0.1:{port} {"ssl" if tls else ""}; {tls}
                    location / {{
                        proxy_pass http://replicas; proxy_http_version 1.1;
                        proxy_read_timeout 10m; {directives}
                    }}
                }}
            }}
        """)
        command = [tool("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        with subprocess.Popen(command) as process:
            try:
                wait_for(lambda: accepts(port))
                yield port
            finally:
                process.kill()
