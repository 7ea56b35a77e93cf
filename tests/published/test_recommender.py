"""A recommender, from ratings laid out as in MovieLens to an export that returns movie IDs."""

import tensorflow as tf

LIKED = {7: (318, 4993), 12: (1, 79132), 610: (296, 2571)}
SPEC = """
data:
  ratings: {path: ratings.csv, where: rating >= 4}
graph:
  inputs: {userId: {dtype: int64}, movieId: {dtype: int64}}
  nodes:
    user: {in: userId, layers: [IntegerLookup, {type: Embedding, output_dim: 4}]}
    index: {type: IntegerLookup, in: movieId}
    movie: {type: Embedding, in: index, output_dim: 4}
    scores: user @ transpose(movie.embeddings)
    best: vocabulary(index)[top_k(scores, 2)[1]]
stages:
  - type: train
    data: ratings
    loss: sparse_categorical_crossentropy(index, scores, from_logits=true)
    optimizer: {type: Adam, learning_rate: 0.1}
    steps: 60
  - {type: export, outputs: [best]}
"""


def test_the_export_takes_a_user_and_returns_movie_ids(lab):
    rows = [f"{user},{movie},4.5,964982703" for user in LIKED for movie in LIKED[user]]
    lines = ["userId,movieId,rating,timestamp", *rows, "7,296,1.0,964982931"]
    (lab.folder / "ratings.csv").write_text("\r\n".join(lines))
    model = tf.saved_model.load(str(lab.run(SPEC).path / "export/saved_model"))
    best = model.signatures["serving_default"](userId=tf.constant([*LIKED], tf.int64))["best"]
    assert [tuple(sorted(row)) for row in best.numpy().tolist()] == [*LIKED.values()]
