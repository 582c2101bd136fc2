# Processes the dermoscopic images of the public ISIC Archive, without credentials. Run it in the bucket's region, us-east-1.
#   fmlp submit jobs/isic-archive.yaml --address URL --set out=s3://... --set limit=1000
source: s3://isic-archive/images
source_anonymous: true
metadata: s3://isic-archive/snapshots/ISIC_metadata.parquet
where:
  image_type: dermoscopic # most of the archive is crops of total-body photographs
out: s3://amzn-s3-demo-results/isic-archive
