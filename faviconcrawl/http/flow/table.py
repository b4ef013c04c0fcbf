"""The limiter's states, in memory that all the workers of a run share."""

import fcntl
import mmap
import os
import resource
import struct
import tempfile
from typing import IO

import mmh3
from msgspec.structs import astuple

from faviconcrawl.http.flow.state import LimitState

# A fixed-size hash table: a key's hash selects one bucket.
_SLOTS_PER_BUCKET = 16
_BUCKETS_PER_WORKER = 1024
_STATE = struct.Struct(f"{len(LimitState.__struct_fields__) - 1}d")  # without `active_count`
_SLOT_BYTES = 3 * 8 + _STATE.size  # in four arrays: keys' hashes, permit counts, expiries, states
_BUCKET_BYTES = _SLOTS_PER_BUCKET * _SLOT_BYTES


def create_table_file(worker_count: int) -> IO[bytes]:
    """Return an unnamed file, whose descriptor each worker inherits."""
    if hasattr(os, "memfd_create"):
        file: IO[bytes] = os.fdopen(os.memfd_create("faviconcrawl-limits"), "r+b")
    else:
        file = tempfile.TemporaryFile()  # noqa: SIM115
    bucket_count = worker_count * _BUCKETS_PER_WORKER
    if (max_bytes := resource.getrlimit(resource.RLIMIT_FSIZE)[0]) != resource.RLIM_INFINITY:
        bucket_count = min(bucket_count, max_bytes // _BUCKET_BYTES)  # `ulimit -f` applies too
    file.truncate(bucket_count * _BUCKET_BYTES)
    return file


class LimitTable:
    """`load_state` locks the table, and `save_state` writes that state back and unlocks.

    `worker_number` counts from 1. Without a `descriptor` the table is private to this process.
    """

    def __init__(self, descriptor: int = -1, worker_number: int = 1) -> None:
        self._descriptor, self.worker_number = descriptor, worker_number
        self.is_shared = descriptor >= 0
        size = 0 if self.is_shared else _BUCKETS_PER_WORKER * _BUCKET_BYTES
        self._memory = mmap.mmap(descriptor, size)
        slot_count = len(self._memory) // _SLOT_BYTES
        self._bucket_count, self._states_offset = slot_count // _SLOTS_PER_BUCKET, 24 * slot_count
        numbers = memoryview(self._memory)[8 * slot_count : 24 * slot_count].cast("d")
        self._counts, self._expiries = numbers[:slot_count], numbers[slot_count:]
        self._slot = 0

    def load_state(self, key: str, now: float) -> LimitState:
        slot = self._slot = self._lock_slot(key, now)
        if self._expiries[slot] < now:
            return LimitState(self._counts[slot])
        offset = self._states_offset + slot * _STATE.size
        return LimitState(self._counts[slot], *_STATE.unpack_from(self._memory, offset))

    def save_state(self, state: LimitState) -> None:
        self._expiries[self._slot] = state.get_expiry()
        self._counts[self._slot], *values = astuple(state)
        _STATE.pack_into(self._memory, self._states_offset + self._slot * _STATE.size, *values)
        self._unlock_table()

    def try_increment(self, key: str, now: float, maximum: int) -> bool:
        """Count a permit if the key has no state but its count, which is true of nearly all."""
        slot = self._lock_slot(key, now)
        if is_free := self._expiries[slot] < now and self._counts[slot] < maximum:
            self._counts[slot] += 1
        self._unlock_table()
        return is_free

    def decrement_count(self, key: str, now: float) -> None:
        slot = self._lock_slot(key, now)
        self._counts[slot] = max(0.0, self._counts[slot] - 1)
        self._unlock_table()

    def _lock_slot(self, key: str, now: float) -> int:
        """A new key takes an unused slot of its bucket, or else the one that is needed least."""
        tag = mmh3.hash_bytes(key.encode())[:8]
        slot = int.from_bytes(tag) % self._bucket_count * _SLOTS_PER_BUCKET
        if self.is_shared:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
        if (offset := self._memory.find(tag, 8 * slot, 8 * (slot + _SLOTS_PER_BUCKET))) >= 0:
            return offset // 8
        counts, expiries = self._counts, self._expiries
        if counts[slot] or expiries[slot] >= now:
            slot = min(
                range(slot, slot + _SLOTS_PER_BUCKET), key=lambda n: (counts[n], expiries[n])
            )
        self._memory[8 * slot : 8 * slot + 8], counts[slot], expiries[slot] = tag, 0.0, 0.0
        return slot

    def _unlock_table(self) -> None:
        if self.is_shared:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)
