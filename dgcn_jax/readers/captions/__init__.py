"""Users' caption files, read in four steps.

1. `containers` tells what kind of file it is, and its reader gives `tables` of records.
2. `fields` chooses the columns that hold the image, the captions and the split, or asks.
   It knows them by `column_names`, and those of facts by `facts`.
3. `mentions` reads those columns of each record.
4. `merging` joins the mentions of each image.

`reading`, `results` and `sentences` are the entry points.
"""
