"""`analyze`: computes the mask, measures and prediction of one image."""

from dataclasses import replace

from fmlp_core.analysis.inputs import FileInput, ImageInput, load_mask, load_photograph
from fmlp_core.analysis.models import LoadedSegmenter, ModelInput, load_model, load_segmenter
from fmlp_core.analysis.result import Analysis
from fmlp_core.extraction import convert_given_mask, extract_features, find_lesion, segment_photographs
from fmlp_core.model.ensemble import Model


def analyze(
    image: ImageInput,
    mask: ImageInput | None = None,
    model: ModelInput | None = None,
    segmenter: FileInput | None = None,
) -> Analysis:
    """Segment, measure and classify one image, with the same results as the batch job.

    Args:
        image: The path or the bytes of an image file, or an RGB array of shape (height, width, 3) that contains uint8
            or floats from 0 to 1.
        mask: A mask to measure instead of the segmenter's: the path or the bytes of a file, or a 2-D array as for
            `measure_border`. It covers the whole image, at any resolution.
        model: A local model directory, such as `OUT/models/VERSION`. Defaults to the shipped border model.
        segmenter: The path or the bytes of a segmenter file. Defaults to the shipped one.

    Returns:
        The mask, measures, flags and prediction.

    Raises:
        OSError: A path cannot be read.
        ValueError: An argument is invalid, or `model` needs metadata or the embedding of another segmenter.

    >>> from fmlp_core.synthetic import generate_lesion
    >>> result = analyze(generate_lesion(0, irregular=False, size=(400, 300))[0])
    >>> result.status, result.mask.shape
    ('ok', (300, 400))
    """
    loaded_segmenter = load_segmenter(segmenter)
    return analyze_with_models(image, mask, load_model(model, loaded_segmenter.file_hash), loaded_segmenter)


def analyze_with_models(
    image: ImageInput, mask: ImageInput | None, model: Model, segmenter: LoadedSegmenter
) -> Analysis:
    """Return the result of `analyze`, given loaded models."""
    photograph = load_photograph(image)
    (prediction,) = segment_photographs([photograph], segmenter.network)
    if mask is None:
        lesion = find_lesion(photograph, prediction)
    else:
        lesion = convert_given_mask(photograph, load_mask(mask, photograph.width, photograph.height))
    measures, perceptual_hash = extract_features(photograph, lesion)
    analysis = Analysis(
        status="no_lesion",
        width=photograph.width,
        height=photograph.height,
        perceptual_hash=perceptual_hash,
        embedding=prediction.embedding,
        encoder=segmenter.file_hash if prediction.embedding else None,
        _photograph=photograph,
        _lesion=lesion,
        _model=model,
    )
    if lesion is None or measures is None:
        return analysis
    analysis = replace(
        analysis,
        status="ok",
        measures=dict(measures),
        unmeasured=measures.reason,
        flags={
            "touches_frame": measures.touches_frame,
            "several_components": lesion.several_components,
            "tiny": lesion.tiny,
            "low_confidence": lesion.low_confidence,
        },
        confidence=lesion.confidence,
        mask_quality=lesion.mask_quality,
        model=model.version,
    )
    return _add_prediction(analysis, model)


def _add_prediction(analysis: Analysis, model: Model) -> Analysis:
    scores = model.predict({**analysis.measures, "embedding": analysis.embedding})
    if not scores.has_score.item():
        return analysis
    probabilities = scores.class_probabilities[0] if model.card.is_multiclass else scores.probability
    return replace(
        analysis,
        scores=dict(zip(model.card.score_columns, probabilities.tolist(), strict=True)),
        p_lower=scores.lower.item(),
        p_upper=scores.upper.item(),
        label=model.classes[scores.class_index.item()],
        uncertain=scores.is_uncertain.item(),
    )
