"""The meshfuse command, as scripts use it."""

import json
import resource
import signal
import struct
import subprocess

from support import BIN, ProgramTest

SLAB = (
    "mesh m = (x: *)\ninput a: i32[N, M] on m[x, _]\nb = transpose(a, 0, 1)\noutput b on m[x, _]\n"
)


def safetensors(header, data):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def matrix_file(rows, columns, dtype="I32"):
    size = rows * columns
    entry = {"dtype": dtype, "shape": [rows, columns], "data_offsets": [0, 4 * size]}
    data = struct.pack(f"<{size}i", *range(size))
    return safetensors({"__metadata__": {"made by": "hand"}, "a": entry}, data)


class CommandTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.write("p.mf", SLAB.encode())

    def test_run_reads_and_writes_global_tensors(self):
        self.write("in.safetensors", matrix_file(5, 7))
        for options, processes in (("--ranks 3", 0), ("", 3)):
            line = f"run p.mf --input in.safetensors --output out --check --json {options}"
            report = json.loads(self.call(line, processes=processes).stdout)
            self.assertEqual((report["ok"], report["ranks"]), (True, 3))
            # The ranks keep 2x3, 2x3 and 1x1 of the 35 elements.
            self.assertEqual(report["wire_bytes"], (35 - 13) * 4)
            contents = (self.folder / "out").read_bytes()
            start = 8 + struct.unpack_from("<Q", contents)[0]
            entry = {"dtype": "I32", "shape": [7, 5], "data_offsets": [0, 140]}
            self.assertEqual(json.loads(contents[8:start]), {"b": entry})
            expected = tuple(7 * row + column for column in range(7) for row in range(5))
            self.assertEqual(struct.unpack("<35i", contents[start:]), expected)

    def test_a_c128_output_comes_with_a_notice(self):
        self.write("p.mf", b"input a: c128[2]\nb = -a\noutput b\n")
        result = self.call("run p.mf --output out")
        self.assertIn("out holds c128, which other safetensors readers do not know", result.stderr)

    def test_bad_files_are_refused_and_an_older_output_survives(self):
        entry = {"dtype": "I32", "shape": [2, 2], "data_offsets": [0, 12]}
        cases = {
            "only 3 bytes": b"abc",
            "claims a header": b"plain text, not tensors",
            "not a JSON object": struct.pack("<Q", 4) + b"{{{{",
            "do not lie within": matrix_file(5, 7)[:-1],
            "it is F32[5, 7], but i32[5, 7] is needed": matrix_file(5, 7, "F32"),
            "it has 12 bytes, but its shape needs 16": safetensors({"a": entry}, bytes(12)),
            "no tensor a": safetensors({}, b""),
        }
        self.write("out", b"older")
        for message, contents in cases.items():
            self.write("bad", contents)
            result = self.call("run p.mf --input bad --output out --ranks 2", status=2)
            self.assertIn(message, result.stderr)
        self.assertEqual((self.folder / "out").read_bytes(), b"older")
        self.assertEqual({path.name for path in self.folder.iterdir()}, {"p.mf", "bad", "out"})

    def test_an_older_output_survives_a_full_disk(self):
        self.write("out", b"older")

        def fill_disk():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

        words = [
            BIN / "meshfuse",
            *[
                "run",
                "p.mf",
                "--set",
                "N=64,M=64",
                "--device",
                "host",
                "--ranks",
                "2",
                "--output",
                "out",
            ],
        ]
        result = subprocess.run(
            words, cwd=self.folder, capture_output=True, preexec_fn=fill_disk, check=False
        )
        self.assertIn(b"out: cannot write it", result.stderr)
        self.assertEqual((self.folder / "out").read_bytes(), b"older")
        self.assertEqual({path.name for path in self.folder.iterdir()}, {"p.mf", "out"})

    def test_explain_reports_one_rank(self):
        plan = json.loads(self.call("explain p.mf --ranks 4 --set N=4096,M=1024 --json").stdout)
        self.assertEqual((plan["ranks"], plan["wire_bytes"]), (4, 3 * 1024 * 1024 * 4))
        value = plan["values"]["b"]
        self.assertEqual((value["layout"], value["local_shape"]), ("m[x, _]", [256, 4096]))
        self.assertEqual(
            [step["kind"] for step in plan["steps"]], ["kernel", "collective", "kernel"]
        )
        self.assertEqual(plan["steps"][0]["vector"], {"a": 4, "b": 4})
        self.assertEqual(plan["steps"][1]["name"], "all_to_all")
        self.assertIn("__global__", self.call("explain p.mf --set N=9 --set M=9 --cuda").stdout)

    def test_bench_reports_verified_times(self):
        result = json.loads(self.call("bench p.mf --set N=64,M=64 --ranks 2 --json").stdout)
        self.assertEqual(result["bytes"], 2 * 64 * 64 * 4)
        self.assertGreater(result["microseconds"], 0)
        self.assertGreater(result["floor_microseconds"], 0)

    def test_bad_programs_and_options_exit_with_two(self):
        self.write("bad.mf", b"input a: f32[2]\nb = a +\n")
        self.write("big.mf", b"mesh m = (x: 3)\ninput a: f32[2]\noutput a\n")
        cases = {
            "run bad.mf": "bad.mf:2:8: expected a value, found the end of the line",
            "run missing.mf": "cannot read missing.mf",
            "run p.mf --set N=4": "size M has no value",
            "run p.mf --set N=four": "'four' is not a number",
            "run p.mf --ranks 2 --device host --transport nccl": "cannot use transport nccl",
            "run p.mf --set N=4,M=4 --output nowhere/out": "nowhere/out: cannot open it",
            "explain big.mf --rank 3": "rank 3 is not among 3 ranks",
            "transpose --shape 8": "expected 2 or 3 positive sizes",
            "frobnicate": "see meshfuse --help",
        }
        for line, message in cases.items():
            self.assertIn(message, self.call(line, status=2).stderr)
        errors = self.call("run big.mf", status=2, processes=2).stderr
        self.assertEqual(errors.count("needs 3 ranks, but the world has 2"), 1)

    def test_a_failure_on_one_rank_fails_the_suite_once(self):
        line = "--gtest_also_run_disabled_tests --gtest_filter=*FailsOnRankOne"
        for options, processes in (("--ranks=3", 0), ("", 3)):
            report = self.call(f"{line} {options}", 1, processes, "rank_tests").stdout
            self.assertEqual(report.count("On rank 1:"), 1)
            self.assertEqual(report.count("1 FAILED TEST"), 1)
        line = "--gtest_also_run_disabled_tests --gtest_filter=*FailsOnProcessOne"
        self.assertEqual(self.call(line, 1, 3, "rank_tests").stdout.count("On rank 1:"), 1)
