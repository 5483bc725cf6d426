"""One server that offers every isolation, and a view of it for each."""

import shutil

from harness import REPOSITORY, Server

ISOLATIONS = ["native", "gvisor", "wasm"]
SETUP_DIR = REPOSITORY / ".tools/setup"


def setup_dir_for(account, isolation, source=SETUP_DIR):
    """A copy that the account can read, wherever the checkout is."""
    assert (source / isolation).is_dir(), f"{source / isolation} is missing: run `make test`"
    shutil.copytree(source / isolation, account.home / "setup" / isolation, symlinks=True)
    return account.home / "setup"


class Under(Server):
    """Asks a running server for one isolation in each request that makes a sandbox."""

    def __init__(self, server, isolation):
        vars(self).update(vars(server))
        self.isolation = isolation
        offer = self.status()["isolations"][isolation]
        assert offer["available"], f"{offer['fault']}, or `make test`"
        self.abilities = offer["abilities"]

    def open(self, method, path, body=None, headers=None):
        if method == "POST" and path in ("/v1/run", "/v1/sandboxes"):
            body = {"isolation": self.isolation, **body}
        return super().open(method, path, body, headers)

    def refuses_for_lack_of(self, ability, path, body):
        """False if it has the ability. Otherwise the request must be refused, with the way out."""
        if ability in self.abilities:
            return False
        response = self.post(path, body)
        assert response.status == 400, response.body
        message = response.json["error"]["message"]
        assert f"{self.isolation} cannot" in message
        assert "native" in message
        return True
