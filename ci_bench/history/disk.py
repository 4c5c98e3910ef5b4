"""Why a file or a folder could not be used, in words that name no path."""

import errno

FULL = "the disk is full"
_CAUSES = {
    errno.ENOSPC: FULL,
    errno.EDQUOT: FULL,
    errno.EFBIG: "a file has reached the system's size limit",
    errno.EROFS: "the disk is read-only",
    errno.EACCES: "the file system denies access",
    errno.EPERM: "the file system denies access",
    errno.ENOENT: "a file or a folder is missing",
    errno.EISDIR: "a folder stands where a file should be",
    errno.ENOTDIR: "a file stands where a folder should be",
    errno.EEXIST: "a file stands where a folder should be",
}


def cause_of(error: OSError) -> str:
    return _CAUSES.get(error.errno or 0, "the file system reported an error")
