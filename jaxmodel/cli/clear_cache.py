"""`jaxmodel clear-cache`."""

import shutil

from jaxmodel.files import cache_folder
from jaxmodel.text import plain, quantity

# JAXMODEL_CACHE may name a folder that holds other things too, so only these are removed.
OURS = ("profiles", "compiled")


def command() -> None:
    """Delete cached profiles and compiled models. They are rebuilt when next needed."""
    folders = [folder for name in OURS if (folder := cache_folder() / name).is_dir()]
    size = sum(file.lstat().st_size for folder in folders for file in folder.rglob("*") if file.is_file())
    for folder in folders:
        shutil.rmtree(folder)
    print(f"Removed {quantity(size, 'bytes')} from {plain(str(cache_folder()))}")
