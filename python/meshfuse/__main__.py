"""The command, which a wheel holds in its package."""

import os
import sys
from pathlib import Path


def main() -> None:
    command = str(Path(__file__).parent / "bin" / "meshfuse")
    os.execv(command, [command, *sys.argv[1:]])


if __name__ == "__main__":
    main()
