"""What reading a checkpoint needs of TensorFlow's private parts."""

from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

__all__ = ["OBJECT_GRAPH_KEY", "TrackableObjectGraph"]

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
