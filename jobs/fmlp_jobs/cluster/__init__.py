"""All use of a Ray cluster: connecting, resources and scaling, shared paths, Ray Data settings and Ray Train."""
