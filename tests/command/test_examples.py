"""The generate and train examples."""

import array
import json
import os
import struct

import tiny_models
from support import ProgramTest

PROMPTS = [[3, 1, 4, 1, 5], [9], [2, 6, 22]]
TEXTS = ["The capital of France is", "In 1969, café  prices\nrose by 12.5% — it's", "Hi"]


class GenerateTest(ProgramTest):
    def generate(self, *words, processes=0):
        words = [*words, "--json", "--ignore-stops", "--logits", "logits"]
        report = json.loads(self.call(words, processes=processes, program="generate").stdout)
        contents = (self.folder / "logits").read_bytes()
        return report, array.array("f", contents[8 + struct.unpack_from("<Q", contents)[0] :])

    def assert_close(self, actual, expected):
        self.assertLess(max(abs(a - b) for a, b in zip(actual, expected, strict=True)), 1e-3)

    def test_tiny_models_follow_plain_loops(self):
        ids = [str(word) for prompt in PROMPTS for word in ("--ids", *prompt)]
        for config, logits_of in (
            (tiny_models.LLAMA, tiny_models.llama_logits),
            (tiny_models.GPT2, tiny_models.gpt2_logits),
        ):
            name = config["model_type"]
            weights = tiny_models.save(config, self.folder / name)
            rows = [[] for _ in PROMPTS]
            for prompt, row in zip(PROMPTS, rows, strict=True):
                while len(row) < 8:
                    logits = logits_of(weights, prompt + row)
                    row.append(logits.index(max(logits)))
            drawn = set()
            for processes in (1, 2, 4):
                report, logits = self.generate(name, *ids, "--tokens=8", processes=processes)
                self.assert_close(logits, [x for p in PROMPTS for x in logits_of(weights, p)])
                self.assertEqual((report["ids"], report["later_compiles"]), (rows, 0))
                sampling = ["--temperature=2", "--top-k=9", "--top-p=0.9", f"--ranks={processes}"]
                drawn.add(str(self.generate(name, *ids, "--tokens=8", *sampling)[0]["ids"]))
            self.assertEqual(len(drawn), 1)
            self.assertNotIn(str(rows), drawn)

    def test_text_becomes_tokens_and_back(self):
        tiny_models.save(tiny_models.LLAMA, self.folder / "m")
        vocabulary = ["a", "b", "Ġ", "Ã", "©", "1", "ab", "Ġab", "ba", "11"]
        steps = [{"type": "Digits", "individual_digits": True}]
        steps.append({"type": "ByteLevel", "add_prefix_space": False})
        tokenizer = {
            "model": {
                "vocab": {token: i for i, token in enumerate(vocabulary)},
                "merges": ["a b", ["Ġ", "ab"], "b a", "1 1"],
            },
            "added_tokens": [{"id": 20, "content": "<|s|>"}],
            "normalizer": None,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
            "post_processor": {"single": [{"SpecialToken": {"id": "<|s|>"}}, {"Sequence": {}}]},
            "decoder": {"type": "ByteLevel"},
        }
        self.write("m/tokenizer.json", json.dumps(tokenizer).encode())
        report, _ = self.generate("m", "--prompt", "bab abé<|s|>11", "--tokens=1")
        self.assertEqual(report["prompts"], [[20, 1, 6, 7, 3, 4, 20, 5, 5]])
        self.assertTrue(report["texts"][0].startswith("<|s|>bab abé<|s|>11"))

    def test_errors_name_their_cause(self):
        tiny_models.save(tiny_models.GPT2, self.folder / "m")
        for line, message in (
            ("m --ids 23", "id 23 is not among the model's 23"),
            ("m --ids 1 2 --tokens 16", "a prompt of 2 tokens and 16 more do not fit"),
            ("m --prompt a", "tokenizer.json: cannot open it"),
        ):
            self.assertIn(message, self.call(line, status=2, program="generate").stderr)

    def test_published_models_follow_transformers(self):
        if "MESHFUSE_DOWNLOAD" not in os.environ:
            self.skipTest("set MESHFUSE_DOWNLOAD, with torch and transformers installed")
        import torch
        from huggingface_hub import snapshot_download
        from transformers import AutoModelForCausalLM, AutoTokenizer

        files = ["config.json", "model.safetensors", "tokenizer.json"]
        for name in ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"):
            folder = snapshot_download(name, allow_patterns=files)
            model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
            prompts = AutoTokenizer.from_pretrained(folder)(TEXTS)["input_ids"]
            rows, expected = [[] for _ in prompts], []
            for prompt, row in zip(prompts, rows, strict=True):
                while len(row) < 32:
                    logits = model(torch.tensor([prompt + row])).logits[0, -1]
                    expected += [] if row else logits.tolist()
                    row.append(int(logits.argmax()))
            for processes in (1, 2, 3, 4):
                words = [f"--prompt={text}" for text in TEXTS]
                report, logits = self.generate(folder, *words, processes=processes)
                self.assertEqual((report["prompts"], report["ids"]), (prompts, rows))
                self.assert_close(logits, expected)


class TrainTest(ProgramTest):
    def losses(self, options, processes=0):
        lines = self.call(f"--steps 12 {options}", processes=processes, program="train").stdout
        return [float(line.split()[-1]) for line in lines.splitlines()]

    def test_every_mesh_follows_one_rank(self):
        alone = self.losses("")
        self.assertLess(alone[-1], 0.8 * alone[0])
        for losses in (self.losses("--data 2", 4), self.losses("--ranks 6 --data 2 --sequence")):
            for loss, expected in zip(losses, alone, strict=True):
                self.assertAlmostEqual(loss, expected, delta=1e-3)
