"""Writing an output folder so that it appears whole or not at all, and replaces only what we wrote."""

import os
import posixpath
import re
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from tallwide.errors import InputError, TallwideError, listing
from tallwide.output import INCOMPLETE, MARKER, Folder

_INSIDE = ".tallwide-partial-"
_STAGED_INSIDE = re.compile(re.escape(_INSIDE) + "[0-9a-f]{8}(/|$)")
_REPLACED = "-old"
_SYSTEM_FILES = {".DS_Store", "lost+found"}


def check_destination(out: Folder, overwrite: bool, inputs: Iterable[Folder] = ()) -> None:
    """Refuse a destination that holds anything we may not replace."""
    for source in inputs:
        if f"{source}/".startswith(f"{out}/"):
            raise InputError(f"{out} holds this job's input. Choose another --out.")
    # To tell that a prefix is empty, s3fs asks about the name above it, which a policy may forbid. Once our
    # staging folder is in it that cannot happen, and the files are checked again.
    with suppress(PermissionError):
        _check_contents(out, overwrite)


def _check_contents(out: Folder, overwrite: bool) -> None:
    if out.filesystem.isfile(out.path):
        raise InputError(f"{out} is a file that tallwide did not write. Choose another --out.")
    present = _contents(out)
    if not present or (present == {MARKER} and out.unfinished):
        return
    if MARKER not in present:
        raise InputError(f"{out} already exists and tallwide did not write it. Choose another --out.")
    if not overwrite and INCOMPLETE not in present:
        raise InputError(f"{out} already exists. Pass --overwrite to replace it, or choose another --out.")
    if (ours := out.marked()) is None:
        raise InputError(
            f"{out / MARKER} is damaged, so nothing shows which files there tallwide wrote. "
            "Remove the folder yourself, or choose another --out."
        )
    if foreign := present - ours:
        raise InputError(
            f"{out} holds {listing(sorted(foreign))}, which tallwide did not write. "
            "Move that away, or choose another --out."
        )


@contextmanager
def writing(out: Folder, overwrite: bool) -> Iterator[Folder]:
    """Yields a hidden folder, whose files take the place of `out`'s if the block ends well."""
    if out.local:
        _clear_leftovers(out)
    check_destination(out, overwrite)
    with ExitStack() as stack:
        try:
            staging = _stage(out, stack)
            _check_contents(out, overwrite)
        except OSError as error:
            raise InputError(f"Cannot write to {out}: {error.strerror or error}.") from None
        yield staging
        names = staging.files()
        if not staging.has(MARKER):
            raise TallwideError(f"Another job wrote {out} while this one was working. Run it again.")
        _check_contents(out, overwrite)
        if staging.path.startswith(f"{out.path}/"):
            _replace_files(staging, names, out)
        else:
            _swap_folders(staging, names, out)


def _contents(out: Folder) -> set[str]:
    names = set(out.files())
    for folder, folders, files in os.walk(out.path) if out.local else []:
        if not (folders or files or folder == out.path):
            names.add(os.path.relpath(folder, out.path))
    return {it for it in names if not _STAGED_INSIDE.match(it) and it.partition("/")[0] not in _SYSTEM_FILES}


def _stage(out: Folder, stack: ExitStack) -> Folder:
    """Beside `out` if a rename can reach it from there. Otherwise inside, as on a mount point or S3."""
    token, (parent, name) = uuid.uuid4().hex[:8], posixpath.split(out.path)
    inside, beside = out / f"{_INSIDE}{token}", Folder(out.filesystem, f"{parent}/.{name}.partial-{token}")
    staging = beside if out.local and not os.path.exists(out.path) else inside
    stack.callback(lambda: staging.discard())
    staging.write(MARKER, "")
    if out.local:
        # The system lets go of the lock when this process dies, which shows the folder to be a leftover.
        _locked(staging, stack)
        with suppress(OSError):
            if not _SYSTEM_FILES.intersection(out.names()):
                os.rename(staging.path, beside.path)
                staging = beside
    return staging


def _locked(folder: Folder, stack: ExitStack) -> bool:
    if sys.platform == "win32":
        # A folder with an open file could not be renamed. So nothing there shows a leftover, and they stay.
        return False
    import fcntl

    try:
        fcntl.flock(stack.enter_context(open((folder / MARKER).path, "r+b")), fcntl.LOCK_EX | fcntl.LOCK_NB)  # noqa: SIM115
    except OSError:
        return False
    return True


def _clear_leftovers(out: Folder) -> None:
    """What killed jobs left: it has our name, our marker, and no living owner."""
    parent, name = posixpath.split(out.path)
    beside = re.compile(re.escape(f".{name}.partial-") + f"[0-9a-f]{{8}}({_REPLACED})?")
    for home, pattern in ((Folder(out.filesystem, parent), beside), (out, _STAGED_INSIDE)):
        with suppress(OSError):
            # The longer name first: a replaced folder has an owner for as long as its staging folder has.
            for found in sorted(filter(pattern.fullmatch, home.names()), reverse=True):
                staging = home / found.removesuffix(_REPLACED)
                with ExitStack() as stack:
                    if found.endswith(_REPLACED):
                        if _locked(staging, stack) or not staging.has(MARKER):
                            _settle(home / found, out)
                    elif _locked(staging, stack):
                        staging.discard()


def _swap_folders(staging: Folder, names: list[str], out: Folder) -> None:
    staging.mark(names)
    old = Folder(out.filesystem, staging.path + _REPLACED)
    try:
        with suppress(FileNotFoundError):
            os.rename(out.path, old.path)
        os.rename(staging.path, out.path)
    finally:
        _settle(old, out)


def _settle(old: Folder, out: Folder) -> None:
    """An output that was moved aside comes back, unless another has taken its place."""
    if not os.path.exists(out.path) and old.has(MARKER):
        os.rename(old.path, out.path)
    else:
        old.remove(old.marked() or [MARKER] * (old.names() == [MARKER]))
        old.remove_if_empty()


def _replace_files(staging: Folder, names: list[str], out: Folder) -> None:
    """File by file, with `INCOMPLETE` in place from the first change to the last."""
    stale = _contents(out) - {*names, INCOMPLETE}
    out.mark([*names, *stale, INCOMPLETE])
    out.write(INCOMPLETE, "tallwide has not finished writing this folder.\n")
    try:
        for name in set(names) - {MARKER}:
            move = (
                os.replace
                if out.local
                else out.filesystem.mv
                if out.has_directories
                else out.filesystem.cp_file
            )
            if out.has_directories:
                out.filesystem.makedirs(posixpath.dirname((out / name).path), exist_ok=True)
            move((staging / name).path, (out / name).path)
        out.remove(stale)
    except BaseException as error:
        error.add_note(f"{out} is half written, and marked as such. Run the job again.")
        raise
    out.remove([INCOMPLETE])
    out.mark(names)
    for name in [] if out.local else filter(_STAGED_INSIDE.fullmatch, out.names()):
        # Nothing shows whether another job's owner lives. If it does, it misses its marker and says so.
        (out / name).remove([MARKER])
        (out / name).discard()
