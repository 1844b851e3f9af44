// Turns the server's ever-growing counts into a point a second for each model.

export const SPAN_S = 300;
// Choosing a model brings a snapshot early, and a rate over a few milliseconds is noise.
const SHORTEST_STEP_S = 0.5;
const LONGEST_STEP_S = 5;

export const idOf = (model) => (model.version ? `${model.name}/${model.version}` : model.name);

export class History {
  #last = null;
  #points = new Map();

  of(model) {
    return this.#points.get(idOf(model)) ?? [];
  }

  add(snapshot) {
    const step = snapshot.clock - this.#last?.clock;
    if (step >= 0 && step < SHORTEST_STEP_S) return;
    if (step < 0) this.#points.clear(); // Another machine answers now.
    const earlier = new Map(this.#last?.models.map((model) => [idOf(model), model]));
    const kept = new Map();
    for (const model of snapshot.models) {
      const old = earlier.get(idOf(model));
      const points = this.of(model).filter((point) => point.at > snapshot.clock - SPAN_S);
      // After an outage, or once a model counts from zero again, the lines have a gap.
      const follows =
        step > 0 && step < LONGEST_STEP_S && old?.counts?.requests <= model.counts?.requests;
      const measured = follows ? measure(old, model, step, snapshot.bounds.seconds) : {};
      kept.set(idOf(model), [...points, { at: snapshot.clock, ...measured }]);
    }
    [this.#last, this.#points] = [snapshot, kept];
  }
}

function measure(old, model, step, bounds) {
  const rate = (name) => (model.counts[name] - old.counts[name]) / step;
  const spread = (name) => difference(old.histograms[name], model.histograms[name]);
  const latency = spread("requestSeconds");
  return {
    rate: rate("requests"),
    failures: rate("failures"),
    refused: rate("refused"),
    mean: mean(latency),
    p99: quantile(latency, 0.99, bounds),
    queued: mean(spread("queueSeconds")),
    batch: mean(spread("batchSize")),
    queue: model.queue,
    workers: model.workers.filter((worker) => worker.status === "READY").length,
  };
}

function difference(start, end) {
  const counts = end.counts.map((count, bucket) => count - start.counts[bucket]);
  return { counts, size: counts.reduce((a, b) => a + b), sum: end.sum - start.sum };
}

const mean = ({ size, sum }) => (size > 0 ? sum / size : undefined);

// An estimate, which takes values to be spread evenly within a bucket.
function quantile({ counts, size }, share, bounds) {
  let rank = share * size;
  for (const [bucket, count] of counts.entries()) {
    const low = bounds[bucket - 1] ?? 0;
    if (count > 0 && rank <= count) return low + (((bounds[bucket] ?? low) - low) * rank) / count;
    rank -= count;
  }
  return undefined;
}
