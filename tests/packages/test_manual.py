"""The manual's examples, against an archive that is unpacked somewhere else.

A block whose first line names a file is saved as that. `sh run` blocks are run in order. Programs
are planned, other Python blocks are run, and a page's other C++ blocks are run as one, in a world.
"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("MESHFUSE_BIN", ROOT / "build/release/bin")).parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
from_git = pytest.mark.skipif(
    "MESHFUSE_FROM_GIT" not in os.environ,
    reason="it builds the library again; set MESHFUSE_FROM_GIT=1",
)


def blocks_of(page):
    """Each one's language, file name or None, and text."""
    for language, text in re.findall(
        r"^```(.*?)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    ):
        name = re.match(r"(?:#|//) (\w+\.\w+)\n", text)
        yield language, name and name[1], text


def run(script, folder, environment):
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=1500,
        check=False,
    )
    assert result.returncode == 0, script + result.stdout + result.stderr
    return result.stdout


def save_files(page, folder):
    for _, name, text in blocks_of(page):
        if name:
            (folder / name).write_text(text)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked here")
    subprocess.run(["cpack", "-B", folder], cwd=BUILD, check=True, capture_output=True)
    shutil.rmtree(folder / "_CPack_Packages")
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    prefix = next(path for path in folder.iterdir() if path.is_dir())
    return os.environ | {
        "PATH": f"{prefix / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "MESHFUSE_PREFIX": str(prefix),
        "CMAKE_PREFIX_PATH": str(prefix),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
    }


def test_the_command_uses_its_own_library(environment):
    assert environment["MESHFUSE_PREFIX"] in run(
        'ldd "$(command -v meshfuse)" | grep libmeshfuse', ROOT, environment
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page, tmp_path, environment):
    save_files(page, tmp_path)
    printed = ""
    for language, name, text in blocks_of(page):
        if language == "mf":
            (tmp_path / "block").write_text(text)
            run("meshfuse explain block --ranks 4 --set N=64,T=8,B=2,H=4", tmp_path, environment)
        elif language == "python" and not name:
            (tmp_path / "block").write_text(text)
            run("python block", tmp_path, environment)
        elif language == "sh run":
            printed = run(text, tmp_path, environment)
        elif language == "text":
            assert text in printed
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        headings = re.findall(
            r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.MULTILINE
        )
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_cpp_fragments(tmp_path, environment):
    bodies = [
        "".join(text for language, name, text in blocks_of(page) if language == "cpp" and not name)
        for page in PAGES
    ]
    calls = "".join(
        f'mf::launch({{.device = "host"}}, [](const mf::World& world) {{\n{body}}});\n'
        for body in bodies
        if body
    )
    (tmp_path / "all.cpp").write_text(
        f"#include <meshfuse/meshfuse.h>\nnamespace mf = meshfuse;\nint main() {{\n{calls}}}\n"
    )
    library = '"$(echo "$MESHFUSE_PREFIX"/lib*/libmeshfuse.so)"'
    run(
        f'c++ -std=c++23 -I"$MESHFUSE_PREFIX/include" all.cpp {library}\n'
        f"LD_LIBRARY_PATH=$(dirname {library}) ./a.out",
        tmp_path,
        environment,
    )


@from_git
def test_fetch_content(tmp_path, environment):
    page = ROOT / "docs/cpp.md"
    save_files(page, tmp_path)
    fetch = next(text for _, _, text in blocks_of(page) if "FetchContent" in text)
    fetch = fetch.replace("URL GIT_TAG main", f"{ROOT.as_uri()} GIT_TAG HEAD")
    lists = tmp_path / "CMakeLists.txt"
    lists.write_text(re.sub(r"find_package\(meshfuse.*", fetch, lists.read_text()))
    script = next(text for language, _, text in blocks_of(page) if language == "sh run")
    run(script, tmp_path, environment | {"CMAKE_PREFIX_PATH": ""})


@from_git
def test_pip_from_git(tmp_path, environment):
    save_files(ROOT / "docs/tutorial.md", tmp_path)
    script = f"""
        python -m venv fresh && . fresh/bin/activate
        pip wheel -q git+{ROOT.as_uri()} && pip install -q numpy meshfuse-*.whl
        test -e fresh/lib/*/site-packages/meshfuse/_core.pyi
        mpirun -np 2 python turn.py
        mpirun -np 2 fresh/bin/meshfuse run turn.mf --set N=9 --check"""
    run(script, tmp_path, environment | {"PYTHONPATH": ""})
