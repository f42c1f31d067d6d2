"""Ranks that die, stop or throw. MESHFUSE_DEVICE=cuda runs these on a GPU."""

import os
import shutil
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from support import BIN, ROOT, ProgramTest

DEVICE = os.environ.get("MESHFUSE_DEVICE", "host")
# Starting takes part of it, and far longer on a GPU.
DEADLINE = 4 if DEVICE == "host" else 15
TRANSPORTS = os.environ.get("MESHFUSE_TRANSPORTS", "peer ucx").split()
RANKS = 4 if DEVICE == "host" else 3
CAUSES = {"throw": "an exception has ended its world", "memory": "an exception has ended its world"}


def survivors_of(marker):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [path] if marker.encode() in path.read_bytes() else []
        except OSError:
            continue
    return found


@unittest.skipIf(DEVICE == "cuda" and not shutil.which("nvidia-smi"), "Skipped: no GPU")
class Faults(ProgramTest):
    def check_all(self, check, cases):
        shared_before = set(Path("/dev/shm").iterdir())
        with ThreadPoolExecutor(4) as pool:
            results = [(case, pool.submit(check, *case)) for case in cases]
        for case, result in results:
            with self.subTest(case):
                result.result()
        self.assertEqual(survivors_of(str(self.folder)), [])
        self.assertEqual(set(Path("/dev/shm").iterdir()) - shared_before, set())

    def start(self, words, **environment):
        return subprocess.Popen(
            [str(word) for word in words],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={**os.environ, "MESHFUSE_TEST_FOLDER": str(self.folder), **environment},
        )

    def own_ranks(self, transport, fault, moment, victim):
        folder = self.folder / f"{transport}-{fault}-{moment}"
        folder.mkdir()
        words = [BIN / "faulty_rank", DEVICE, transport, DEADLINE, victim, fault, moment, folder]
        # Only rank 0 has a kernel cache.
        ranks = [self.start([*words, 0, RANKS])]
        ranks += [self.start([*words, rank, RANKS], MESHFUSE_CACHE="") for rank in range(1, RANKS)]
        try:
            for rank in ranks[:victim] + ranks[victim + 1 :]:
                error = rank.communicate(timeout=3 * DEADLINE + 20)[0]
                self.assertEqual(rank.returncode, int(fault != "slow"), error)
                if fault == "slow":
                    continue
                self.assertRegex(error, rf"rank {victim}\b")
                if moment == "start":
                    self.assertRegex(error, f"waiting for the start on .*; missing: rank {victim}")
                else:
                    self.assertIn(CAUSES.get(fault, "plan 1 (a: f32["), error)
        finally:
            for rank in ranks:
                rank.kill()
                rank.communicate()

    def test_survivors_name_the_step_and_the_rank(self):
        faults = ["exit", "kill", "stop", "throw", "memory", "slow"]
        cases = [(*case, "loop", RANKS - 1) for case in product(TRANSPORTS, faults)]
        cases += [("auto", fault, "start", victim) for victim, fault in enumerate(faults[1:4])]
        self.check_all(self.own_ranks, cases)

    def under_mpirun(self, transport, fault, moment, flags, expected):
        words = [BIN / "faulty_rank", DEVICE, transport, DEADLINE, 0, fault, moment]
        job = self.start([ROOT / "launch/mpirun", 3, *flags, *words])
        try:
            output = job.communicate(timeout=3 * DEADLINE + 30)[0]
        finally:
            job.terminate()
        self.assertTrue(job.returncode != 0 or flags, output)
        self.assertRegex(output, expected)

    def test_a_job_under_mpirun_ends(self):
        late = r"waiting for .*plan 1 .*; missing: rank 0"
        cases = [
            ("mpi", "stop", "loop", [], late),
            ("peer", "exit", "loop", [], late),
            ("mpi", "throw", "loop", [], "rank 0: an exception has ended its world"),
            ("peer", "kill", "loop", [], "signal 9"),
            ("mpi", "stop", "start", [], "waiting for the other ranks in MPI_Init"),
            ("mpi", "kill", "loop", ["--enable-recovery"], late),
        ]
        self.check_all(self.under_mpirun, cases)

    def test_tasks_that_cannot_reach_each_other_are_no_worlds_of_one(self):
        self.write("a.mf", b"input a: f32[4]\noutput a")
        for names in [
            {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4"},
            {"RANK": "0", "WORLD_SIZE": "4"},
        ]:
            result = subprocess.run(
                [BIN / "meshfuse", "run", self.folder / "a.mf"],
                env={**os.environ, **names},
                capture_output=True,
                text=True,
                check=False,
            )
            self.assertEqual(result.returncode, 2, result.stderr)
            self.assertIn("4 tasks were started", result.stderr)
