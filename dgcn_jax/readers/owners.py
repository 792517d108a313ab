"""Which of the photos on hand each row of a result file is of, for those who read the file."""

from collections.abc import Collection, Mapping
from pathlib import Path

from dgcn_jax.readers.matching import photo_finder
from dgcn_jax.readers.names import photo_path
from dgcn_jax.records.origins import Claim, Photo, Places, find_owners

OF_ANOTHER = "caption of another picture of that name"


def photos_of(
    claims: Collection[Claim], files: Mapping[str, Path], base: Path
) -> dict[Claim, Photo]:
    """`base` is the folder of the records. A photo may have changed since its record was made.

    The photos may be copies, even smaller ones. So a row also gets a photo that has its name and
    looks like its own, if that has no row already.
    """
    photos = {key: Photo(key, path, key) for key, path in files.items()}
    owners = dict(find_owners(claims, list(photos.values()), Places(base)))
    owned, find = set(owners.values()), photo_finder(tuple(files))
    for claim in claims:
        if claim not in owners:
            named = (photos[key] for key in find(photo_path(claim.name)))
            fitting = [x for x in named if x not in owned and not x.has_changed(claim.origin)]
            if len(fitting) == 1:
                owners[claim] = fitting[0]
                owned.add(fitting[0])
    return owners
