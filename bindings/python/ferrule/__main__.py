"""Runs an unchanged program with Ferrule in the place of onnxruntime.

python -m ferrule script.py [arguments]
python -m ferrule -m module [arguments]
python -m ferrule -c code [arguments]
"""

import os
import runpy
import sys
from pathlib import Path

import ferrule


def _library_folder() -> Path:
    """Where libonnxruntime.so is: in a build, under an environment's prefix, or in the folder of `pip --target`."""
    package = Path(ferrule.__file__).parent
    if (package / "libonnxruntime").exists():
        return package / "libonnxruntime"
    prefix = package.parent.parent.parent.parent if package.parent.name.endswith("-packages") else package.parent
    return prefix / "lib/ferrule/onnxruntime"


def _redirect_native_libraries() -> None:
    """The loader reads its list of audit libraries only when a process starts, so this one starts again."""
    redirect = (_library_folder() / "libferrule_redirect.so").resolve()
    listed = [entry for entry in os.environ.get("LD_AUDIT", "").split(":") if entry]
    if redirect.exists() and str(redirect) not in listed and ":" not in str(redirect):
        os.execve(
            sys.executable,
            [sys.executable, *sys.orig_argv[1:]],
            os.environ | {"LD_AUDIT": ":".join([str(redirect), *listed])},
        )


def main(arguments: list[str]) -> None:
    if arguments in (["-h"], ["--help"]):
        print(__doc__.strip())
        return
    if not arguments or (arguments[0].startswith("-") and (arguments[0] not in ("-m", "-c") or len(arguments) < 2)):
        sys.exit(__doc__.strip())
    ferrule.install()
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        exec(compile(arguments[1], "<string>", "exec"), {"__name__": "__main__"})
    elif os.path.exists(arguments[0]):
        sys.argv = arguments
        if not getattr(sys.flags, "safe_path", False):
            sys.path[0] = os.path.dirname(os.path.realpath(arguments[0]))
        runpy.run_path(arguments[0], run_name="__main__")
    else:
        sys.exit(f"ferrule: there is no script {arguments[0]}")


if __name__ == "__main__":
    _redirect_native_libraries()
    main(sys.argv[1:])
