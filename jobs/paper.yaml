# Reproduces the paper's experiment, with its two measures and its protocol, in OUT/reports/paper/index.html.
# It requires a label file that marks each image's border as regular or irregular.
#   fmlp submit jobs/paper.yaml --address URL --set source=s3://... --set labels=s3://... --set out=s3://...
source: s3://amzn-s3-demo-images/dermoscopy
labels: s3://amzn-s3-demo-images/labels.csv
out: s3://amzn-s3-demo-results/paper
features: paper
protocol: paper
