// Keeps an authorized event stream open, across restarts of the app, network failures and sleep.

const RETRY_DELAY_MS = 1000;
const SILENCE_TIMEOUT_MS = 8000; // the server sends a message at least every 2 s while its source is open

// A token may contain "%", so a fragment is tried as typed, with the browser's own escapes undone, and fully decoded.
export function parseTokenFragment(fragment) {
  const raw = fragment.match(/^#token=(.+)/)?.[1];
  const decode = (escapes) => raw.replace(escapes, (escape) => String.fromCharCode(parseInt(escape.slice(1), 16)));
  return raw ? [...new Set([raw, decode(/%(22|3C|3E|60)/g), decode(/%[0-9a-f]{2}/gi)])] : null;
}

// `handlers` maps event names to functions. `listener` has onDisconnect(), onAuthorized() and onRefused(hadToken).
export class Connection {
  wantsVideo = true;
  #handlers;
  #listener;
  #tokens = [sessionStorage.getItem("token") ?? ""];
  #lastId = "0"; // not an id of any run, so the server first sends the events that it has kept
  #attempt = 0;
  #stream = null;
  #retryTimer;
  #deadline = Infinity;

  constructor(handlers, listener) {
    this.#handlers = handlers;
    this.#listener = listener;
    // Timers pause while a device sleeps, so silence is measured on the wall clock.
    setInterval(() => Date.now() > this.#deadline && this.#retry(), RETRY_DELAY_MS);
    document.addEventListener("visibilitychange", () => !document.hidden && this.#stream && this.connect());
  }

  async connect(tokens) {
    this.#tokens = tokens ?? this.#tokens;
    const attempt = this.#close();
    // An EventSource does not report why it failed, so each token is first tried on /status.
    for (const token of this.#tokens) {
      const signal = AbortSignal.timeout(SILENCE_TIMEOUT_MS);
      const response = await fetch(`status?${new URLSearchParams({ token })}`, { signal }).catch(() => null);
      if (attempt !== this.#attempt) return;
      if (response?.ok) return this.#open(token);
      if (response?.status !== 401) return this.#retry();
    }
    this.#listener.onRefused(this.#tokens.some(Boolean));
  }

  #open(token) {
    sessionStorage.setItem("token", token);
    this.#tokens = [token];
    this.#listener.onAuthorized();
    this.#stream = new EventSource(`events?${new URLSearchParams({ token, video: Number(this.wantsVideo), after: this.#lastId })}`);
    this.#stream.onerror = () => this.#retry();
    this.#deadline = Date.now() + SILENCE_TIMEOUT_MS;
    for (const [kind, handle] of Object.entries(this.#handlers)) {
      this.#stream.addEventListener(kind, (message) => {
        this.#lastId = message.lastEventId || this.#lastId;
        this.#deadline = Date.now() + SILENCE_TIMEOUT_MS;
        handle(JSON.parse(message.data));
      });
    }
  }

  // Returns a number that identifies the next attempt, so that an earlier one that is still awaiting can stop.
  #close() {
    this.#stream?.close();
    this.#stream = null;
    this.#deadline = Infinity;
    clearTimeout(this.#retryTimer);
    return ++this.#attempt;
  }

  #retry() {
    this.#close();
    this.#listener.onDisconnect();
    this.#retryTimer = setTimeout(() => this.connect(), RETRY_DELAY_MS);
  }
}
