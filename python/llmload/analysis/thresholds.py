"""Every threshold behind a figure or a finding, with its reason."""

#: The share of streams that must be decoding for time to count. It lets a few of many restart.
DECODING_SHARE = 0.95
#: With less counted time than this share of the window, what is left is not typical of it.
COUNTED_SHARE = 0.5
#: A stretch is wholly in counted time if this much of it is.
ALL_COUNTED = 0.999
#: Large chunks are shared across the edges of counted time if that moves the total this much.
EDGE_ERROR = 0.005
#: A step reaches its streams one after another, so a wait at an edge may stick out this little.
WHOLE_WAIT = 0.9
#: Steps beside a restart are slower than usual, so what is shared there can be this far off.
EDGE_PACE_ERROR = 0.2
#: Few enough that each is long against the wobble of step times; enough for a t interval.
SLICES = 10
FINE_SLICES = 40
#: Correlation is only roughly known, so however high it seems, slices are worth this many.
LEAST_INDEPENDENT_SLICES = 1.1
#: `--precision` ends no window sooner: slices shorter than half a second hide slow wobble.
MIN_PRECISE_WINDOW_S = 5.0
#: Looking again and again for a tight interval favours lucky ones, so such a one is widened.
EARLY_STOP_WIDENING = 1.2
#: A window's edges, and a token of context more or less, move a figure by about this much.
LEAST_MARGIN = 0.001
#: With a wider interval, a figure cannot tell two servers apart that differ by a third.
IMPRECISE = 0.2
#: Under this, a few milliseconds of scheduling make a prefill's samples differ by that much.
JITTERY_TTFT_MS = 20.0
#: Two prefill samples give no interval. That is said if they lie this far from their middle.
PAIR_APART = 0.05

#: A window of fewer steps than this cannot be cut at whole ones, and its count is luck.
FEWEST_STEPS = 2

#: A parser may hold back a few tokens, such as the pieces of an emoji; not this many.
SILENT_TOKENS = 20
#: Where a chunk holds several tokens, a silence must also last this many usual gaps.
SILENT_GAPS = 4
#: A shorter silence can be the scheduler or the network.
SILENT_S = 0.3
#: Every stream has paused if none gets a chunk for this many usual gaps, and this long.
PAUSE_GAPS = 5
PAUSE_S = 0.1
#: Pauses are a stall if they add up to this share of counted time. A lone one must be this long.
STALL_SHARE = 0.1
STALL_S = 1.0
#: A valid count is right to this share. Against the server's, a sample's timing adds slack.
COUNT_TOLERANCE = 0.02
#: A gauge is believed when it says the same in this share of its samples, and at least this many.
PERSISTENT_SHARE = 0.5
PERSISTENT_SAMPLES = 3
#: Beyond one step, a token's way from the engine to its front end and to us.
COUNTER_DELAY_NS = 5_000_000
#: A request that we have seen end may stay in the server's gauge for this long.
GAUGE_DELAY_NS = 20_000_000

#: A server groups tokens if its chunks hold more than this many.
GROUPED_TOKENS = 1.05
#: Then a chunk's text may differ this much from the calibration's; prose differs by a few percent.
GROUPED_TEXT_RATIO = 1.15
#: Where a chunk was one token, only far more text shows grouping: a loop changes it too.
SINGLE_TEXT_RATIO = 1.5
#: Fewer chunks than this, in counted replies, do not show how many tokens a chunk holds.
TELLING_CHUNKS = 16
#: The standard deviation of a token's length in prose, over its mean.
TOKEN_LENGTH_SPREAD = 0.45
#: Chance moves a count by more standard deviations than this in 3 cells of 1,000.
SURE_DEVIATIONS = 3
#: A window grows to hold whole replies if spreading their counts could put it this far off.
SPREAD_ERROR = 0.01

#: A count may hold this many tokens that no chunk showed, such as an end token.
UNSEEN_TOKENS = 2
#: A reply hid tokens if it was silent for this share of the time that they would take...
HIDDEN_WAIT_SHARE = 0.5
#: ...holds this many times the probes' tokens in a chunk...
HIDDEN_CHUNK_RATIO = 1.25
#: ...and has under this share of the text that its count would fill.
HIDDEN_TEXT_SHARE = 0.6
#: A probe's silence is proof if it explains this share of the tokens beyond one a chunk...
HIDDEN_PROBE_WAIT_SHARE = 0.75
#: ...or this share of them all.
HIDDEN_BEYOND_DOUBT = 0.25
USUAL_TOKEN_BYTES = 4.0

#: A prompt's size may be off by the larger of these, where it cannot be counted beforehand.
PROMPT_TOLERANCE = 0.01
PROMPT_TOLERANCE_TOKENS = 16
#: A chat template adds up to about this many tokens to a single message.
TEMPLATE_TOKENS = 32
#: A tiny image may cost just this. One that adds less to the server's count was not seen.
LEAST_IMAGE_TOKENS = 1
#: A prefill is warm if more than this share was cached, beyond the chat template's own preamble.
WARM_SHARE = 0.05
#: A decode cell is cold if less than this share of its prompts was cached.
COLD_SHARE = 0.5
#: Or this share, where only the streams that reached another replica or rank are cold.
PARTLY_COLD_SHARE = 0.8
#: Below this prefill time, TTFT cannot tell a cold cache from a warm one.
TELLING_PREFILL_S = 0.2

#: A speculative step gives at most this many tokens: by default, and where we know that it is one.
BURST_TOKENS = 8
SPECULATIVE_BURST_TOKENS = 32
#: Chunks closer than this came together; no model steps that fast.
BURST_GAP_NS = 1_000_000
#: A gap before a burst is long from here.
LONG_GAP_NS = 10_000_000
#: The share of tokens in such bursts from which the stream is buffered. One hiccup is less.
BUFFERED_SHARE = 0.5

#: The share of time for which the client may stall, wait for work, or start requests late.
CLIENT_LOST_SHARE = 0.05
#: Less than this, in all, is the jitter of a shared machine.
CLIENT_LOST_S = 0.25
#: A client using this much of its threads, for this long, has nothing left for more tokens.
CLIENT_BUSY_SHARE = 0.95
CLIENT_BUSY_S = 1.0
#: Requests that leave this late at p99 no longer follow their schedule.
SEND_LAG_MS = 50.0

#: Machines' clocks must be known to this share of the window, as its edges move with them.
CLOCK_ERROR = 0.005

#: A server is slower than its peers from this many times their median. Like GPUs differ by less.
SLOW_TARGET = 1.2
#: A wait must also be this much longer, in this many requests: networks and prompts differ too.
SLOW_TARGET_MS = 10.0
SLOW_TARGET_REQUESTS = 8
#: A peer counts if it has this share of a server's streams.
AS_MANY_STREAMS = 0.9

#: A reply loops if this share of its ending repeats; prose scores under 0.2.
LOOPING_SCORE = 0.5
#: A cell loops if this share of its replies do.
LOOPING_SHARE = 0.25
#: This many tokens to a chunk is speculation, though the server may not say so.
SPECULATIVE_TOKENS_PER_CHUNK = 1.5
#: A reply stopped early if it is under this share of its forced length.
FULL_LENGTH_SHARE = 0.98
#: Or under this share, where `--tokenizer` counted it.
RECOUNTED_LENGTH_SHARE = 0.9
#: Short replies show a cap if this many of them, and this share, are as long as the longest.
CAPPED_REPLIES = 3
CAPPED_SHARE = 0.3
#: The change between a window's halves that counts as drift. Growing contexts give a few percent.
DRIFT = 0.1
#: An open loop kept its schedule if it sent at this share of the offered rate.
ACHIEVED_SHARE = 0.95
#: Waits that grow by this share of the time passed mean a rate that much above the server's.
WAIT_GROWTH = 0.05
#: Less growth than this in a third of the sending, or growth among fewer requests, is chance.
WAIT_GROWTH_S = 0.1
TREND_REQUESTS = 20
#: The time at full load has a rate of its own if it is this share of the sending.
FULL_LOAD_SHARE = 0.2
#: A load's total has an interval if its start and its drain, which are luck, move it this little.
DRAIN_LOSS = 0.05
#: A GPU is throttled if it says so in this share of its samples.
THROTTLED_SHARE = 0.25
#: A GPU that was never this busy, in percent, is an idle neighbour.
BUSY_GPU_PERCENT = 10.0

#: A wait of over this many usual ones is a step that also read someone's prompt.
STALLED_GAPS = 2
#: A cache keeps whole blocks, so this much of a history that it holds is read again.
UNCACHED_TOKENS = 128
#: Histories are being evicted once this share more of them is lost than at the lowest load.
EVICTED_SHARE = 0.02
#: The cache ran out if lost histories are this share of the prompt tokens that are computed.
RECOMPUTED_SHARE = 0.25
#: Requests wait for room in a KV cache that is this full. The next prompt needs some of the rest.
FULL_CACHE = 0.85
#: They wait for a slot if as many decode as ever did, for this share of the time that they wait.
FULL_SLOTS_SHARE = 0.4
#: A server that loses this share of the histories at its lowest load has no cache to speak of.
MOST_HISTORIES = 0.5
