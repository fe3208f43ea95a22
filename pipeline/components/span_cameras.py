"""Checks new images for a broken camera, span by span, for ExampleValidator."""

from collections.abc import Iterator

from pipeline.components.span_profiles import SpanHistory, SpanProfiles
from pipeline.components.stage import Stage
from pipeline.data.media.camera_check import CameraCheck, CameraReference
from pipeline.data.media.image_measures import measure_names
from pipeline.data.media.image_samples import Images
from pipeline.registry.version_folder import CAMERA_FILE
from trainer_module.data.dataset import GAP, SPLITS


def camera_faults(stage: Stage, profiles: SpanProfiles, history: SpanHistory) -> Iterator[str]:
    """Yields a message for each fault of the images that the live model's data did not have.

    In a first run, the newest span is compared with those before it. A validation set or a new
    source is not checked, because it may be unlike the rest on purpose.
    """
    if not (images := Images.of(stage.paths["examples"])):
        return
    spans = [p.span for p in history.new if p.span.split in (None, *SPLITS)]
    spans = sorted((own for own in spans if not own.is_addition), key=lambda own: own.position)
    trusted, reference, earlier = [profile.span for profile in history.known], None, None
    if stage.live and stage.live.record:
        reference = CameraReference.at(stage.live.whole().folder / CAMERA_FILE)
        earlier = Images.of(stage.live_examples) if stage.live_examples else None
    elif spans:
        trusted, spans = [own for own in spans if own.position < spans[-1].position], spans[-1:]
    sources = {span.source for span in (*trusted, *(own.span for own in history.former))}
    new = {f"The images of {s}": profiles.shards_of(s) for s in spans if s.source in sources}
    if earlier and earlier.dataset.shards and earlier.folder != images.folder:
        sources = {shard.source for shard in earlier.dataset.shards}
        shards = (s for s in images.dataset.shards if s.split in (*SPLITS, GAP) and not s.span)
        new["The new images"] = [shard for shard in shards if shard.source in sources]
    if not any(new.values()):
        return
    reference = reference or (earlier and earlier.reference())
    reference = reference or images.reference([s for t in trusted for s in profiles.shards_of(t)])
    if not reference or reference.names != measure_names(images.column):
        return
    known = earlier.contents() if earlier else None
    for which, own in new.items():
        names, measures, _ = images.measured(own, reference.side, known)
        check = CameraCheck(reference)
        check.add(measures)
        check.judge()
        for fault, places in check.found.values():
            yield f'{which}, such as "{names[places[-1]]}", {fault.problem}'
