"""Builds, changes and reads back many small objects: over 400 MiB of them."""

import gc
import hashlib

# Each full collection walks the whole heap, which multiplies the time and shows nothing new.
gc.disable()

records = [
    {"id": number, "name": f"record-{number}" * 4, "tags": [number]} for number in range(1_000_000)
]
for record in records[::3]:
    record["tags"].append(len(record["name"]))
digest = hashlib.sha256()
for record in records:
    digest.update(f"{record['id']}{record['name']}{sum(record['tags'])}".encode())
print(digest.hexdigest())
