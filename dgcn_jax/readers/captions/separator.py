"""The character that separates a table's cells, as CleverCSV chooses it."""

SEPARATORS = "\t;|,"
"""Of two that fit a text equally well, the earlier is chosen, being rarer in prose."""
_SAMPLE_CHARACTERS = 16_384


def find_separator(text: str) -> str:
    """The one of SEPARATORS that best fits the start of `text`. A comma if it has none."""
    # Slow to import, and the command's help reads no table.
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    sample = "\n".join(filter(str.strip, text[:_SAMPLE_CHARACTERS].split("\n")))
    # `Detector` would also try quotes and escapes that we do not read, at a cost without bound.
    dialects = [SimpleDialect(one, '"', "") for one in SEPARATORS if one in sample]
    scores = ConsistencyDetector().compute_consistency_scores(sample, dialects)
    best = max(dialects, key=lambda dialect: scores[dialect].Q or 0, default=None)
    return str(best.delimiter) if best else ","
