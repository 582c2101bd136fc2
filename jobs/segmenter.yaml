# The recipe of the shipped segmenter. Copy the training pairs of ISIC 2017, ISIC 2016 and PAD-UFES-20 into
# pairs/images and pairs/masks, then:
#   fmlp run --job jobs/segmenter.yaml
command: segmenter train
images: pairs/images
masks: pairs/masks
out: out/segmenter
arch: mobile
epochs: 85
batch_size: 16
learning_rate: 0.002
validation_fraction: 0.09
# Batch normalization sees the whole batch only with one worker.
workers: 1
