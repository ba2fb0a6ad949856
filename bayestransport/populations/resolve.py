"""Make a target ready for one model."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats, Integers, slices
from bayestransport.core.errors import BayesTransportError, listing, warn
from bayestransport.core.progress import working
from bayestransport.evidence.reference import Reference
from bayestransport.populations.compression import POINTS, TOLERANCE, Probe, Thinned, thin
from bayestransport.populations.imputation.completion import Completion
from bayestransport.populations.inputs.reading import TargetReader
from bayestransport.populations.patterns import Patterns, join, row_keys, stack
from bayestransport.populations.population import Population, Shares
from bayestransport.populations.shares import (
    ExactShares,
    GammaShares,
    Spread,
    SurveyShares,
    ThinnedShares,
    ThinnedSurveyShares,
    gamma_shape,
)
from bayestransport.populations.target import Target

type Segment = Callable[[pd.DataFrame], Integers]

EXACT_PATTERNS = 2048
# The most points that a segment may keep on the first pass, and on those that follow if need be.
RESERVES = (2**14, 2**17, 2**20)


@dataclass(frozen=True, eq=False)
class _Points:
    frame: pd.DataFrame
    shares: Shares
    segments: Integers
    error: float = 0.0
    thinned: bool = False


def resolve(
    target: Target,
    reference: Reference,
    *,
    probe: Probe | None,
    segment: Segment | None = None,
    extra: Sequence[str] = (),
    given: Sequence[str] = (),
    columns: Sequence[str] | None = None,
    seed: int,
    reader: TargetReader | None = None,
    is_dear: bool = False,
) -> Population:
    """The target as covariate points with random shares.

    Parameters
    ----------
    probe
        ``probe(frame, draws)`` gives rows by draws by arms: the outcome mean under a slice of 256
        fixed posterior draws, of which the even ones have no shifts. With None the sum is exact.
    segment
        Numbers the rows of a completed frame. Sums over any union of segments stay accurate.
    extra
        More target columns to carry on the points, as they are.
    given
        The columns on which the trial's distribution of absent columns is conditioned.
    columns
        The model's columns, if the reference holds others too.
    reader
        One that was made with the same arguments but no `extra`, and may spare a pass.
    is_dear
        Whether a sum costs so much that fewer patterns are kept exact.
    """
    if reader is None or extra:
        reader = TargetReader(target, reference, columns=columns, extra=extra, given=given)
    completion = Completion(reader, reference, given, seed)
    blocks = reader.blocks()
    first, whole = next(blocks)
    hashed = hashlib.sha256()
    if probe is None or (whole and len(first) <= (POINTS if is_dear else EXACT_PATTERNS)):
        patterns = first if whole else join([first, *(block for block, _ in blocks)]).collapse()
        hashed.update(_fingerprint(patterns))
        points = _exact(patterns.sorted(), reader, completion, segment)
    else:
        model = reference.columns if columns is None else columns
        covariates = [covariate for covariate in reference.covariates if covariate.name in model]
        covariates.sort(key=lambda covariate: covariate.name)
        stream: Iterator[tuple[Patterns, bool]] = chain(iter([(first, whole)]), blocks)
        del first
        for reserve in RESERVES:
            hashed = hashlib.sha256()
            completed = _completed(stream, completion, segment, hashed.update)
            rng = np.random.default_rng(seed)
            parts = thin(completed, covariates, probe, reserve=reserve, rng=rng)
            if all(part.error < TOLERANCE for part in parts):
                break
            stream = reader.blocks()
        points = _assemble(parts, reader, completion)
    if reader.selections:
        hashed.update(repr(reader.selections).encode())
    return _population(points, reader, completion, given, hashed.hexdigest()[:16])


def sample_rows(
    target: Target,
    reference: Reference,
    *,
    size: int = 4096,
    given: Sequence[str] = (),
    columns: Sequence[str] | None = None,
    reader: TargetReader | None = None,
) -> tuple[pd.DataFrame, Floats]:
    """About `size` complete patterns, or all where there are few, with weights that sum to 1."""
    reader = reader or TargetReader(target, reference, columns=columns, extra=(), given=given)
    completion = Completion(reader, reference, given, seed=0)
    sample, inclusion = reader.sample(size)
    sample = Patterns(sample.frame, sample.weight / inclusion, sample.variance, sample.people)
    sample = completion.complete(sample.sorted(), whole=True, most=size)
    return completion.unmarked(sample.frame), sample.weight / sample.weight.sum()


def _exact(
    patterns: Patterns, reader: TargetReader, completion: Completion, segment: Segment | None
) -> _Points:
    total = patterns.weight.sum()
    mean = patterns.weight / total
    base: Shares
    if reader.design is not None:
        base = SurveyShares(mean, reader.design.replication, patterns.units / total)
    elif reader.target.size is None:
        base = ExactShares(mean)
    else:
        base = GammaShares(mean, gamma_shape(patterns.weight, patterns.variance))
    frame, parent, fraction = completion.expand(patterns, whole=True, most=2 * EXACT_PATTERNS)
    shares = completion.shares(base, frame, parent, fraction)
    return _Points(frame, shares, _segments(frame, segment))


def _completed(
    blocks: Iterator[tuple[Patterns, bool]],
    completion: Completion,
    segment: Segment | None,
    record: Callable[[bytes], None],
) -> Iterator[tuple[Patterns, Integers]]:
    with working("Summing over rows") as task:
        for block, whole in blocks:
            record(_fingerprint(block))
            for part in completion.in_parts(block, whole=whole):
                yield part, _segments(part.frame, segment)
                task.done += len(part)


def _segments(frame: pd.DataFrame, segment: Segment | None) -> Integers:
    if segment is None:
        return np.zeros(len(frame), dtype=np.int64)
    parts = [segment(frame.iloc[rows].reset_index(drop=True)) for rows in slices(len(frame), 2**16)]
    return np.concatenate(parts).astype(np.int64)


def _assemble(parts: list[Thinned], reader: TargetReader, completion: Completion) -> _Points:
    """First every segment's patterns that keep their own weight, then the calibrated points."""
    error = max(part.error for part in parts)
    if not np.isfinite(error):
        raise BayesTransportError(
            f"{RESERVES[-1]:,} rows cannot stand in for the whole target: its weights or "
            "covariates are too extreme. Look for impossible values, or coarsen the covariates."
        )
    kept = join([part.kept for part in parts])
    pieces = [(part.segment, part.kept) for part in parts]
    pieces += [(part.segment, part.points) for part in parts if part.points is not None]
    weight = np.concatenate([piece.weight for _, piece in pieces])
    total, start, spreads = weight.sum(), len(kept), []
    for part in parts:
        if part.loadings is not None:
            spreads.append(Spread(start, part.loadings / total, part.unit_totals))
            start += part.loadings.shape[1]
    mean = weight / total
    shares: Shares
    if reader.design is not None:
        replication = reader.design.replication
        shares = ThinnedSurveyShares(mean, replication, kept.units / total, tuple(spreads))
    elif reader.target.size is None:
        shares = ExactShares(mean)
    else:
        shape = gamma_shape(kept.weight, kept.variance)
        shares = ThinnedShares(mean, shape, tuple(spreads)) if spreads else GammaShares(mean, shape)
    frame = stack([piece.frame for _, piece in pieces])
    shares = completion.shares(
        shares, frame, np.arange(len(frame)), np.ones(len(frame)), as_observed=reader.design is None
    )
    segments = np.concatenate([np.full(len(piece), number) for number, piece in pieces])
    return _Points(frame, shares, segments, error, thinned=error > 0 or bool(spreads))


def _population(
    points: _Points, reader: TargetReader, completion: Completion, given: Sequence[str], digest: str
) -> Population:
    target, findings = reader.target, reader.findings
    notes, warnings, size = [*target.notes, *reader.notes], reader.suspicions(), target.size
    if findings.blanks and target.missing == "drop":
        size = findings.people - findings.incomplete_people
        warnings.append(
            f"{reader.describe_blanks(findings)} and were dropped, so the target is now only those "
            "with complete rows."
        )
    elif findings.blanks:
        shifts = [f"{n!r}: {s}" for n, s in reader.selections.items() if n in findings.blanks]
        but = f", but for missing_shift ({'; '.join(shifts)})" if shifts else ""
        warnings.append(
            f"{reader.describe_blanks(findings)}. They were filled from the rest of the target, "
            f"assuming that people with blanks resemble others with the same known values{but}."
        )
    used = [own for name, own in reader.names.items() if name in findings.blanks]
    if idle := [name for name in target.selections if name not in used]:
        warnings.append(
            f"missing_shift changes nothing for {listing(idle)}, where this model reads no blanks."
        )
    if reader.absent:
        warnings.append(
            f"The target lacks {listing(reader.absent)}, so the result is averaged over the "
            f"trial's distribution of that{f' given {listing(given)}' if given else ''}."
        )
    if points.thinned:
        accuracy = (
            f"{len(points.frame):,} calibrated points stand in for the target; the estimated error "
            f"is {points.error:.1%} of the posterior SD."
        )
        (notes if points.error < TOLERANCE else warnings).append(accuracy)
    return Population(
        points=completion.unmarked(points.frame),
        shares=points.shares,
        segments=points.segments,
        name=target.name,
        size=size,
        notes=(*notes, *warnings),
        warnings=(*target.warnings, *map(warn, warnings)),
        filled=reader.absent,
        error=points.error,
        digest=digest,
    )


def _fingerprint(patterns: Patterns) -> bytes:
    shares = (patterns.weight / patterns.weight.sum()).astype(np.float32)
    return row_keys(patterns.frame).tobytes() + shares.tobytes() + patterns.people.tobytes()
