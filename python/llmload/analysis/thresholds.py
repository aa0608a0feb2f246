"""Every threshold behind a figure or a finding, with its reason."""

#: The share of streams that must be decoding for time to count. It lets a few of many restart.
DECODING_SHARE = 0.95
#: With less counted time than this share of the window, what is left is not typical of it.
COUNTED_SHARE = 0.5
#: Few enough that each is long against the wobble of step times; enough for a t interval.
SLICES = 10
#: Correlation is only roughly known from ten slices, so its widening of an interval is capped.
MAX_CORRELATION = 0.8
#: `--precision` ends no window sooner: slices shorter than half a second hide slow wobble.
MIN_PRECISE_WINDOW_S = 5.0
#: Looking again and again for a tight interval favours lucky ones, so such a one is widened.
EARLY_STOP_WIDENING = 1.35

#: A window of fewer steps than this cannot be cut at whole ones, and its count is luck.
FEWEST_STEPS = 2

#: A parser may hold back a few tokens, such as the pieces of an emoji; not this many.
SILENT_GAPS = 20
#: A shorter silence can be the scheduler or the network.
SILENT_S = 0.3
#: A pause of every stream at once is a stall if it is this long, and this share of counted time.
STALL_S = 1.0
STALL_SHARE = 0.1
#: Our count and the server's may differ by this much, beyond what a sample's timing explains.
COUNT_TOLERANCE = 0.03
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
SINGLE_TEXT_RATIO = 2.0

#: A prompt's size may be off by the larger of these, where it cannot be counted beforehand.
PROMPT_TOLERANCE = 0.01
PROMPT_TOLERANCE_TOKENS = 16
#: A prefill is warm if more than this share was cached, beyond the chat template's own preamble.
WARM_SHARE = 0.05
#: A decode cell is cold if less than this share of its prompts was cached.
COLD_SHARE = 0.5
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

#: A reply loops if this share of its ending repeats; prose scores under 0.2.
LOOPING_SCORE = 0.5
#: A cell loops if this share of its replies do.
LOOPING_SHARE = 0.25
#: This many tokens to a chunk is speculation, though the server may not say so.
SPECULATIVE_TOKENS_PER_CHUNK = 1.5
#: A reply stopped early if it is under this share of its forced length.
FULL_LENGTH_SHARE = 0.98
#: The change between a window's halves that counts as drift. Growing contexts give a few percent.
DRIFT = 0.1
#: An open loop kept its schedule if it sent at this share of the offered rate.
ACHIEVED_SHARE = 0.95
#: Waits that grow by this share of the time passed mean a rate that much above the server's.
WAIT_GROWTH = 0.05
#: Less growth than this in a third of the sending, or growth among fewer requests, is chance.
WAIT_GROWTH_S = 0.1
TREND_REQUESTS = 20
#: The time at full load has a rate of its own if it is this long, and this share of the whole.
FULL_LOAD_S = 1.0
FULL_LOAD_SHARE = 0.2
#: A GPU is throttled if it says so in this share of its samples.
THROTTLED_SHARE = 0.25
#: A GPU that was never this busy, in percent, is an idle neighbour.
BUSY_GPU_PERCENT = 10.0
