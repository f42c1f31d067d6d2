"""The cluster benchmark, the doctor and the pictures."""

import csv
import json
import os
import shutil
import subprocess

from support import BIN, ROOT, ProgramTest


class ClusterTest(ProgramTest):
    def results(self, line, processes=0):
        return json.loads(self.call(f"transpose --json {line}", processes=processes).stdout)

    def test_a_sweep_runs_every_combination(self):
        line = "--shape 33x20,9x10x11 --type bool --mesh 2x2,1x3 --transport peer,mpi --csv out.csv"
        report = self.results(line, processes=4)
        rows = report["results"]
        self.assertEqual(len(rows), 2 * (1 + 2 * 4))
        self.assertIn("Open MPI", report["versions"]["MPI"])
        slab = rows[0]
        self.assertEqual(slab["wire_bytes"], 33 * 20 - 33 * 5)
        bus = 33 * 20 / 4 * (3 / 4) / slab["microseconds"] / 1e3
        self.assertAlmostEqual(slab["bus_gigabytes_per_second"] / bus, 1)
        self.assertIn("MPI_Alltoall", slab["plain"])
        # On peer the one kernel is the exchange, and by messages kernels stand around it.
        self.assertGreater(slab["exchange_microseconds"], slab["before_microseconds"])
        self.assertGreater(rows[9]["before_microseconds"], 0)
        with open(self.folder / "out.csv", newline="") as file:
            table = list(csv.DictReader(file))
        self.assertEqual(
            [float(row["microseconds"]) for row in table], [row["microseconds"] for row in rows]
        )
        self.assertEqual(table[0]["hardware"], report["hardware"])

    def test_scaling_takes_some_of_the_ranks(self):
        rows = self.results("--shape 8x6 --type c128 --scaling weak --ranks 6")["results"]
        shapes = [(row["ranks"], row["shape"]) for row in rows]
        self.assertEqual(shapes, [(1, [8, 6]), (2, [8, 12]), (4, [16, 12]), (6, [24, 12])])

    def test_autotune_runs_its_fastest_trial(self):
        report = self.results("--shape 8x9x10 --autotune --ranks 2 --transport peer,copy")
        trials = report["trials"]
        self.assertEqual(len({(tuple(t["mesh"]), t["transport"]) for t in trials}), 4)
        best = min(trials, key=lambda trial: trial["microseconds"])
        for row in report["results"]:
            self.assertEqual((row["mesh"], row["transport"]), (best["mesh"], best["transport"]))

    def test_the_model_follows_the_stated_rates(self):
        line = "--model --shape 65536x65536 --transport nccl --network-rate 10 --network-latency 7"
        report = self.results(line)
        last = report["results"][-1]
        self.assertEqual((report["modelled"], last["modelled"], last["ranks"]), (True, True, 4096))
        self.assertAlmostEqual(last["exchange_microseconds"], 7 + (4096 - 8) * 16 * 16 * 4 / 10e3)
        # Of twelve ranks at eight to a host, the second row has two and four.
        rows = self.results("--model --shape 60x60x60 --mesh 2x6 --ranks 12 --network-latency 900")[
            "results"
        ]
        self.assertGreater(min(row["exchange_microseconds"] for row in rows), 900)
        self.assertIn("Modelled, not measured", self.call(f"transpose {line}").stdout)

    def test_bad_sweeps_are_refused_and_keep_an_older_file(self):
        self.write("out.csv", b"older")
        for line, message in {
            "--mesh 4x4 --ranks 2": "there are only 2 ranks",
            "--csv nowhere/out.csv": "cannot write nowhere/out.csv",
            "--transport copy,mpi --ranks 2 --csv out.csv": "cannot use transport mpi",
            "--network-rate 5": "requires --model",
        }.items():
            self.assertIn(message, self.call(f"transpose {line}", status=2).stderr)
        self.assertEqual(
            [(p.name, p.read_text()) for p in self.folder.iterdir()], [("out.csv", "older")]
        )

    def test_the_csv_goes_through_a_link_or_to_a_device(self):
        self.write("older.csv", b"")
        (self.folder / "link.csv").symlink_to("older.csv")
        line = "transpose --model --shape 8x8 --ranks 2 --csv"
        self.call(f"{line} link.csv")
        self.assertIn("share_bytes", (self.folder / "older.csv").read_text())
        os.mkfifo(self.folder / "pipe")
        with subprocess.Popen(
            ["timeout", "60", "cat", self.folder / "pipe"], stdout=subprocess.PIPE
        ) as reader:
            self.call(f"{line} pipe")
            self.assertIn(b"share_bytes", reader.stdout.read())

    def test_the_doctor_tests_each_transport(self):
        for processes, usable, other in ((0, "copy", "mpi"), (2, "mpi", "copy")):
            report = json.loads(self.call("doctor --json", processes=processes).stdout)
            status = {own["name"]: own["status"] for own in report["transports"]}
            self.assertEqual(
                [status[name] for name in ("peer", usable, other)],
                ["passed", "passed", "unavailable"],
            )

    def test_explain_draws_owners_and_the_plan(self):
        self.write(
            "p.mf",
            b"mesh m = (y: 2, x: 2)\ninput a: f32[3, 5] on m[y, x:cyclic(2)]\n"
            b"b = sum(a, [1])\noutput b on m[y]",
        )
        lines = self.call("explain p.mf --draw a,b").stdout.splitlines()
        cells = [line.replace("|", " ").split() for line in lines if "|" in line]
        self.assertEqual(cells, [["0:2", "0", "1", "0"], ["2:3", "2", "3", "2"], ["0,1", "2,3"]])
        if not shutil.which("dot"):
            self.skipTest("it needs Graphviz")
        graph = subprocess.check_output(
            ["dot", "-Tplain"], input=self.call("explain p.mf --dot").stdout, text=True
        )
        self.assertIn("all_reduce", graph)
        self.assertGreaterEqual(graph.count("\nedge "), 4)


class TwoHostsTest(ProgramTest):
    """Two network namespaces with their own host names, joined by a virtual cable."""

    def setUp(self):
        super().setUp()
        self.hosts = [f"meshfuse{os.getpid()}{letter}" for letter in "ab"]
        for host in self.hosts:
            if (
                not shutil.which("ip")
                or subprocess.run(
                    ["ip", "netns", "add", host], capture_output=True, check=False
                ).returncode
            ):
                self.skipTest("it needs the right to make network namespaces")
            self.addCleanup(self.ip, f"netns delete {host}")
        self.ip(
            f"link add cable netns {self.hosts[0]} type veth peer name cable netns {self.hosts[1]}"
        )
        for number, host in enumerate(self.hosts, 1):
            for line in (
                f"address add 192.0.2.{number}/24 dev cable",
                "link set cable up",
                "link set lo up",
            ):
                self.ip(f"-n {host} {line}")

    def ip(self, line):
        return subprocess.check_output(["ip", *line.split()], text=True)

    def bytes_on_cable(self):
        counts = json.loads(self.ip(f"-n {self.hosts[0]} -j -s link show cable"))[0]["stats64"]
        return counts["tx"]["bytes"] + counts["rx"]["bytes"]

    def across(self, line, *options):
        # It stands for ssh.
        enter = ROOT / "tests/command/enter_host"
        start = [
            "mpirun",
            "--allow-run-as-root",
            "--bind-to",
            "none",
            "--mca",
            "plm_rsh_agent",
            enter,
            "--mca",
            "mpi_yield_when_idle",
            "1",
            "--host",
            f"{self.hosts[0]}:2,{self.hosts[1]}:2",
            *options,
            BIN / "meshfuse",
            *line.split(),
            "--json",
            "--timeout",
            "60",
        ]
        result = subprocess.run(
            [
                "ip",
                "netns",
                "exec",
                self.hosts[0],
                "unshare",
                "--uts",
                "sh",
                "-c",
                'hostname "$0" && exec "$@"',
                self.hosts[0],
                *start,
            ],
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        return json.loads(result.stdout)

    def test_bytes_between_hosts_take_the_network(self):
        self.write("p.mf", (ROOT / "examples/slab.mf").read_bytes())
        for transport in ("auto", "mpi", *os.environ.get("MESHFUSE_TRANSPORTS", "").split()[1:]):
            before = self.bytes_on_cable()
            self.across(f"run p.mf --device host --transport {transport}", "-x", "UCX_TLS=tcp,self")
            # Half of the 16 MiB cross.
            self.assertAlmostEqual(
                (self.bytes_on_cable() - before) / 2**23, 1, delta=0.15, msg=transport
            )
        report = self.across("transpose --shape 24x25x26 --device host")
        self.assertIn("on 2 host(s)", report["hardware"])
        self.assertEqual([row["transport"] for row in report["results"]], ["peer"] * 4)
