# Updates the results incrementally: only new and changed images are processed.
#   fmlp submit jobs/nightly.yaml --address URL --set source=s3://... --set out=s3://...
# The bucket prefix amzn-s3-demo- is reserved by AWS, so these placeholders cannot send results to a third party.
source: s3://amzn-s3-demo-images/dermoscopy
out: s3://amzn-s3-demo-results/nightly

# To train the border model on your own labels:
# labels: s3://amzn-s3-demo-images/labels.csv
# To pin the segmenter, so that masks do not change when a release ships a new one:
# segmenter: s3://amzn-s3-demo-results/nightly/segmenters/HASH.safetensors
