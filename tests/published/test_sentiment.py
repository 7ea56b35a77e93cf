"""Sentiment, from reviews laid out as IMDb's are, with word vectors in GloVe's format."""

import tensorflow as tf

VECTORS = {"great": "1 0.1", "superb": "0.9 0", "awful": "-1 0.1", "dull": "-0.9 0", "film": "0 1"}
REVIEWS = {
    "pos/0_9.txt": "A great film.",
    "pos/1_8.txt": "Great, great!",
    "neg/0_2.txt": "An awful film.",
    "neg/1_1.txt": "Awful, awful!",
    "unsup/0_0.txt": "Superb or dull?",
    "urls_pos.txt": "tt0453418/usercomments\ntt0064354/usercomments\n",
    "labeledBow.feat": "9 0:9 1:1\n",
}
SPEC = """
data:
  reviews:
    path: aclImdb/train
    where: label != 'unsup'
    inputs: {liked: {column: label, spellings: {neg: 0, pos: 1}}}
graph:
  inputs: {text: {dtype: string}, liked: {}}
  nodes:
    words:
      type: TextVectorization
      in: text
      output_sequence_length: 3
      vocabulary: [great, awful, superb, dull, film]
    embedding: {type: Embedding, in: words, output_dim: 2, vectors: glove.6B.2d.txt}
    logit: {in: embedding, layers: [GlobalAveragePooling1D, {type: Dense, units: 1}]}
    positive: logit[:, 0] > 0
stages:
  - type: train
    data: reviews
    freeze: [embedding]
    loss: binary_crossentropy(liked, logit[:, 0], from_logits=true)
    optimizer: {type: Adam, learning_rate: 0.2}
    steps: 40
  - {type: export, outputs: [positive]}
"""


def test_the_vectors_carry_the_sentiment_to_words_that_no_review_has(lab):
    for name, text in REVIEWS.items():
        (path := lab.folder / "aclImdb/train" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    lines = (f"{word} {vector}\n" for word, vector in VECTORS.items())
    (lab.folder / "glove.6B.2d.txt").write_text("".join(lines))
    model = tf.saved_model.load(str(lab.run(SPEC).path / "export/saved_model"))
    texts = tf.constant(["A superb film", "A dull film", "Superb!", "Dull."])
    found = model.signatures["serving_default"](text=texts)["positive"]
    assert found.numpy().tolist() == [True, False, True, False]
