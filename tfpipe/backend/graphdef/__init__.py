"""A model as a GraphDef, and the passes that rewrite it for an export or an import."""
