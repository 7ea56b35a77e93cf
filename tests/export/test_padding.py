"""An exported model skips padding as the live graph does."""

import numpy as np
import onnxruntime


def test_onnx_holds_both_loops_of_a_masked_bidirectional_layer(lab):
    run = lab.run("""
        data: {d: {values: {ids: [[1, 2, 3], [4, 1, 0]]}}}
        graph:
          inputs: {ids: {shape: [3], dtype: int32}}
          nodes:
            words: {type: Embedding, in: ids, input_dim: 5, output_dim: 3, mask_zero: true}
            both: {type: Bidirectional, in: words, layer: {type: LSTM, units: 2}}
        stages: [{type: export, data: d, outputs: [both], formats: [onnx]}]
    """)
    session = onnxruntime.InferenceSession(run.path / "export/model.onnx")
    ids = np.array([[3, 2, 0], [0, 3, 2], [2, 3, 0]], np.int32)
    [(padded_after, padded_before, other)] = session.run(["both"], {"ids": ids})
    np.testing.assert_allclose(padded_after, padded_before, atol=1e-7)
    assert np.abs(padded_after - other).max() > 1e-4
