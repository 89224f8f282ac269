"""The stand-in conda packages in a channel."""

import hashlib
import json

import msgspec

from standins import releases
from standins.server import Server


class Channel(Server):
    def __init__(self, packages=None, tls=None):
        super().__init__(tls)
        self.url = f"{self.root}/standins"
        self.packages = list(releases.conda_packages() if packages is None else packages)
        self.sharded = False
        """True serves the repodata in one piece for each name, as conda-forge does."""
        self.names = (self.url, "conda-forge")
        """The channels to ask for, in order: Python comes from the second."""
        self.options = tuple(word for name in self.names for word in ("--channel", name))

    def add(self, *packages):
        self.packages += packages

    def content(self, path, accept):
        for subdir in ("linux-64", "noarch"):
            packages = {package.filename: package for package in self.packages if package.record["subdir"] == subdir}
            name = path.removeprefix(f"/standins/{subdir}/")
            if name in packages:
                return "application/octet-stream", packages[name].data
            records = {filename: package.record for filename, package in packages.items()}
            if self.sharded and name in (files := _shards(subdir, records)):
                return "application/octet-stream", files[name]
            if name == "repodata.json":
                repodata = {"info": {"subdir": subdir}, "packages": records, "packages.conda": {}}
                return "application/json", json.dumps(repodata).encode()
        return None


def _shards(subdir, records):
    files, hashes = {}, {}
    for name in {record["name"] for record in records.values()}:
        own = {filename: record for filename, record in records.items() if record["name"] == name}
        shard = _packed({"packages": own, "packages.conda": {}})
        hashes[name] = hashlib.sha256(shard).digest()
        files[f"shards/{hashes[name].hex()}.msgpack.zst"] = shard
    info = {"subdir": subdir, "base_url": "./", "shards_base_url": "./shards/"}
    return files | {"repodata_shards.msgpack.zst": _packed({"info": info, "shards": hashes})}


def _packed(value):
    """MessagePack in a Zstandard frame of one uncompressed block."""
    data = msgspec.msgpack.encode(value, order="sorted")
    return b"\x28\xb5\x2f\xfd\x00\x38" + (len(data) << 3 | 1).to_bytes(3, "little") + data
