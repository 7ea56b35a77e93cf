"""Speaker recognition, from a folder of WAV files for each speaker."""

import numpy as np
import soundfile
import tensorflow as tf

PITCHES = {"Jens_Stoltenberg": 300, "Julia_Gillard": 1500}
SPEC = """
data:
  speeches:
    path: speeches
    sample_rate: 4000
    skip_broken: true
    inputs: {audio: {column: audio, pad: 0}}
    split: {train: 0.75, test: 0.25}
    stratify: label
graph:
  inputs: {audio: {shape: [64, 1]}, label: {dtype: int32}}
  nodes:
    logits:
      in: audio
      layers:
        - {type: Conv1D, filters: 8, kernel_size: 5, activation: relu}
        - GlobalAveragePooling1D
        - {type: Dense, units: 2}
    speaker: classes(label)[argmax(logits, axis=-1)]
stages:
  - type: train
    data: speeches.train
    loss: sparse_categorical_crossentropy(label, logits, from_logits=true)
    optimizer: {type: Adam, learning_rate: 0.05}
    steps: 50
  - {type: export, outputs: [speaker]}
"""


def voice(pitch, rate, samples, phase=0):
    return 0.5 * np.sin(2 * np.pi * pitch * np.arange(samples) / rate + phase)


def test_the_export_names_the_speaker_of_a_new_clip(lab):
    for speaker, pitch in PITCHES.items():
        (folder := lab.folder / "speeches" / speaker).mkdir(parents=True)
        for number, rate in enumerate([8000, 16000] * 4):
            clip = voice(pitch, rate, rate * (12 + number) // 1000, number)
            soundfile.write(folder / f"{number}.wav", clip, rate)
    (folder / "8.wav").write_text("<html>404</html>")
    model = tf.saved_model.load(str(lab.run(SPEC).path / "export/saved_model"))
    clips = np.float32([voice(pitch, 4000, 64, 0.5) for pitch in PITCHES.values()])
    found = model.signatures["serving_default"](audio=tf.constant(clips[..., None]))["speaker"]
    assert [name.decode() for name in found.numpy()] == [*PITCHES]
