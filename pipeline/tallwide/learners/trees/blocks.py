"""Taking blocks of rows in turn, each with the margins of all the trees so far."""

from functools import partial
from typing import Any, cast

from tallwide.data.batch import Selection
from tallwide.data.dataset import ClusterDataset
from tallwide.learners.base import FitContext
from tallwide.learners.links import Link
from tallwide.learners.trees.growers import growers_of
from tallwide.learners.trees.matrix import BlockForm, encode_block, hold_block, spill_margins
from tallwide.learners.trees.predictor import BaseMargin
from tallwide.learners.trees.segments import Segment
from tallwide.sizes import block_rows


class BlockLoader:
    """One block is in memory at a time. The others' margins wait on disk, so no tree scores a row twice."""

    def __init__(self, context: FitContext, link: Link, base: BaseMargin, form: BlockForm) -> None:
        self._context, self._link, self._base, self._form = context, link, base, form
        self.growers = growers_of(context)
        """Every worker encodes its rows, but only these hold them and grow trees."""
        self._nothing = [None] * len(self.growers.shards)
        self._encoder = context.dataset.share(context.encoder)
        self._segments: dict[int, Any] = {}
        self._margins: dict[int, tuple[int, list[Any]]] = {}
        self._index: int | None = None
        self._block: list[Any] = []
        self._validation: list[Any] = []

    def hold(self, step: int, boosted: list[Segment] | None = None) -> tuple[list[Any], list[Any]]:
        """Each grower's share of this step's block and, when boosting, of the validation rows."""
        context, growers, index = self._context, self.growers, step % self._context.block_count
        if boosted is not None and not self._validation:
            usual = block_rows(len(context.recipe.feature_columns), len(context.spec.target.classes))
            for rows in context.validation(max(context.block_rows, usual) // 2):
                self._validation = self._build(rows, False, boosted, 0, self._nothing)
        if index != self._index:
            if self._index is not None and boosted:
                self._margins[self._index] = (step, growers.each(spill_margins, self._block))
                growers.wait(self._margins[self._index][1])
            self._block, earlier = [], self._margins.pop(index, (0, self._nothing))
            self._block, self._index = self._build(context.block(index), True, boosted or [], *earlier), index
            growers.wait(self._block + self._validation)
        return self._block, self._validation or self._nothing

    def _build(
        self, rows: Selection, training: bool, grown: list[Segment], known: int, margins: list[Any]
    ) -> list[Any]:
        """`margins` hold the first `known` steps."""
        dataset, growers = self._context.dataset, self.growers
        encode = partial(encode_block, rows, training, None if known else self._base)
        encoded = dataset.each(encode, [self._encoder] * len(dataset.shards), dataset.shards)
        if isinstance(dataset, ClusterDataset) and growers is not dataset:
            encoded = dataset.moved_to(cast(ClusterDataset, growers), encoded)
        for step in range(known, len(grown)):
            if step not in self._segments:
                self._segments[step] = dataset.share(grown[step].trees)
        since = [[self._segments[step] for step in range(known, len(grown))]] * len(encoded)
        build = partial(hold_block, self._form if training else None, self._link, self._base)
        return growers.each(build, [self._encoder] * len(encoded), encoded, growers.threads, margins, since)
