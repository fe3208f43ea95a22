"""Backbones: networks from pixels to feature maps, built here or loaded from a model hub."""

import contextlib
import io
from collections.abc import Callable

import keras
import tensorflow as tf
from keras import layers

from headrace_common.errors import SettingError
from trainer_module.data.tensors import Tensors
from trainer_module.vision import hub
from trainer_module.vision.settings import ImageSettings

# The input scaling of a preset that states none. Most were trained with ImageNet's statistics.
_IMAGENET_SCALE_AND_OFFSET = [0.017125, 0.017507, 0.017429], [-2.1179, -2.0357, -1.8044]


class Backbone(keras.layers.Layer):
    """A layer from images to feature maps: a small residual convnet, or a pretrained network.

    Call it on a float batch of the shape (rows, height, width, bands), from 0 to 255. It returns a
    list of feature maps, from the finest to the coarsest, and `shapes` has their shapes without the
    rows. Its weights have the same names in every task, so one task can fine-tune another's
    backbone.

    Args:
        settings: The task's settings, for `size`, `pretrained`, `widths`, `blocks` and
            `freeze_backbone`.
        bands: The number of channels in an image.

    Raises:
        SettingError: The pretrained network cannot be loaded, or the images do not have its three
            bands.
        HubUnreachableError: The model hub cannot be reached.
    """

    def __init__(self, settings: ImageSettings, bands: int = 3) -> None:
        super().__init__(name="backbone")
        self.is_pretrained = settings.pretrained is not None
        if settings.pretrained and bands != 3:
            problem = f"a pretrained backbone takes three bands, and the images have {bands}."
            advice = "Remove it, or save the three that matter, as with `gdal_translate -b`."
            raise SettingError("task.pretrained", f"{problem} {advice}")
        if settings.pretrained:
            self.network, self.scale, self.offset = _pretrained(settings.pretrained, settings.size)
        else:
            self.network, self.scale, self.offset = _convnet(settings, bands), 1 / 64, -2.0
        self.shapes = [tuple(output.shape[1:]) for output in self.network.outputs]
        self.trainable = not settings.freeze_backbone

    def call(self, images: tf.Tensor, training: bool = False) -> list[tf.Tensor]:
        # Small batches would spoil the statistics that pretraining gathered.
        training = training and self.trainable and not self.is_pretrained
        scaled = images * tf.cast(self.scale, images.dtype) + tf.cast(self.offset, images.dtype)
        return tf.nest.flatten(self.network(scaled, training=training))


class PoolingModel(keras.Model):
    """A model that describes each image with one vector of its backbone's features.

    Args:
        settings: The task's settings.
        bands: The number of channels in an image.
        name: The model's name, with which the names of its weights start.
        pool: Maps the backbone's coarsest features to the vectors. The default is their mean.
    """

    def __init__(
        self,
        settings: ImageSettings,
        bands: int,
        name: str,
        pool: Callable[[tf.Tensor], tf.Tensor] | None = None,
    ) -> None:
        super().__init__(name=name)
        self.backbone = Backbone(settings, bands)
        has_tokens = len(self.backbone.shapes[-1]) == 2
        self.pool = pool or (_summary if has_tokens and settings.has_fixed_features else pooled)

    def features(self, batch: Tensors, training: bool = False) -> tf.Tensor:
        """Returns the vectors of the batch's "image", or those that `with_features` left in it."""
        if "features" in batch:
            return batch["features"]
        return self.pool(self.backbone(batch["image"], training=training)[-1])

    def with_features(self, batch: Tensors) -> Tensors:
        """Replaces the batch's images by their vectors, for `Task.frozen_part`."""
        rest = {name: tensor for name, tensor in batch.items() if name != "image"}
        return {**rest, "features": tf.cast(self.features(batch), tf.float32)}


def _summary(tokens: tf.Tensor) -> tf.Tensor:
    """Gives half the weight to the first token, in which most transformers sum an image up."""
    return (tokens[:, 0] + pooled(tokens)) / 2


def pooled(features: tf.Tensor) -> tf.Tensor:
    """Applies global average pooling.

    Args:
        features: A batch of feature maps, or of a transformer's tokens, with the channels last.

    Returns:
        A tensor of the shape (rows, channels).
    """
    return tf.reduce_mean(features, axis=list(range(1, features.shape.rank - 1)))


def convolved(
    inputs: tf.Tensor, width: int, name: str, stride: int = 1, size: int = 3
) -> tf.Tensor:
    """Adds a convolution and a batch normalisation, with no activation, to a functional model.

    Args:
        inputs: A Keras tensor of the shape (rows, height, width, channels).
        width: The number of output channels.
        name: The convolution's name. The normalisation is `<name>_norm`.
        stride: The convolution's stride.
        size: The side of its kernel.

    Returns:
        The normalised Keras tensor.
    """
    outputs = layers.Conv2D(width, size, stride, "same", use_bias=False, name=name)(inputs)
    return _FusedNormalization(momentum=0.9, name=f"{name}_norm")(outputs)


class _FusedNormalization(layers.BatchNormalization):
    """Trains with TensorFlow's one kernel, where Keras makes a dozen passes over the features."""

    def call(self, inputs: tf.Tensor, training: bool = False, mask: None = None) -> tf.Tensor:
        if not (training and self.trainable):
            return super().call(inputs, training=training)
        outputs, *statistics = tf.compat.v1.nn.fused_batch_norm(
            inputs, self.gamma.value, self.beta.value, epsilon=self.epsilon
        )
        for moving, now in zip((self.moving_mean, self.moving_variance), statistics, strict=True):
            moving.assign(self.momentum * moving.value + (1 - self.momentum) * now)
        return outputs


def _convnet(settings: ImageSettings, bands: int) -> keras.Model:
    features = images = keras.Input((*settings.size, bands))
    pyramid = []
    for stage, width in enumerate(settings.widths):
        features = keras.ops.relu(convolved(features, width, f"backbone_{stage}", stride=2))
        for block in range(settings.blocks if stage else 0):
            name = f"backbone_{stage}_{block}"
            change = keras.ops.relu(convolved(features, width, f"{name}a"))
            features = keras.ops.relu(features + convolved(change, width, f"{name}b"))
        pyramid.append(features)
    return keras.Model(images, pyramid, name="convnet")


def _pretrained(
    preset: str, size: tuple[int, int]
) -> tuple[keras.Model, list[float] | float, list[float] | float]:
    import keras_hub

    source = hub.folder_of(preset) if preset.startswith(hub.SCHEME) else preset
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # Some converters print every weight.
            network = keras_hub.models.Backbone.from_preset(source, image_shape=(*size, 3))
        converter = keras_hub.layers.ImageConverter.from_preset(source)
    except (OSError, ValueError, TypeError, KeyError) as error:
        cause = str(error).strip().splitlines()[0]
        raise SettingError("task.pretrained", f"cannot load {preset}: {cause}") from error
    has_maps = len(network.outputs[0].shape) == 4  # A transformer has tokens instead.
    levels = getattr(network, "pyramid_outputs", {}).values() if has_maps else ()
    pyramid = keras.Model(network.inputs[0], list(levels) or network.outputs[:1], name="pretrained")
    if converter is None or converter.scale is None:
        return pyramid, *_IMAGENET_SCALE_AND_OFFSET
    return pyramid, keras.tree.flatten(converter.scale), keras.tree.flatten(converter.offset or 0.0)
