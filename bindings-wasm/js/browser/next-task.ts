// A message is the quickest way to a new task: timers are slowed when nested, or in a hidden tab.

let channel: MessageChannel | undefined;
let sent = 0;
const waiting = new Map<number, () => void>();

export function nextTask(): Promise<void> {
  // jsdom has none.
  if (typeof MessageChannel !== "function") return new Promise((resolve) => setTimeout(resolve));
  if (!channel) {
    channel = new MessageChannel();
    const { port1 } = channel;
    port1.onmessage = ({ data }: MessageEvent<number>) => {
      waiting.get(data)?.();
      waiting.delete(data);
      // An open port would keep Deno from exiting.
      if (waiting.size === 0) {
        port1.close();
        channel = undefined;
      }
    };
  }
  sent++;
  channel.port2.postMessage(sent);
  return new Promise((resolve) => waiting.set(sent, resolve));
}
