// A VM's serial console and its screen. Their libraries are large, and load when they are first shown.
import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { messageOf, readText, socket, subresource } from "../api";
import type { VM } from "../kinds";
import { sentence } from "../words";
import { Button, Empty } from "./common";

const [stdin, stdout, outcome] = [0, 1, 3];
const retryPause = 3000;
const replayed = 16 << 10;

/** One stream in the protocol of kubectl attach, with the face of a WebSocket, which is what noVNC takes. */
class Channel {
  binaryType = "arraybuffer";
  protocol = "";
  onopen: (() => void) | null = null;
  onerror: (() => void) | null = null;
  onclose: ((event: CloseEvent) => void) | null = null;
  onmessage: ((event: { data: ArrayBuffer }) => void) | null = null;
  /** Gives why it has ended. */
  readonly ended: Promise<string>;
  private readonly wire: WebSocket;

  constructor(vm: VM, screen: boolean, opened: () => void) {
    let why = "the connection has broken, or you may not use this VM's console";
    this.wire = socket(subresource(vm.metadata, "attach"), { stdin: "true", screen: `${screen}` }, ["v5.channel.k8s.io"]);
    this.wire.binaryType = "arraybuffer";
    this.wire.onopen = () => {
      opened();
      this.onopen?.();
    };
    this.wire.onmessage = ({ data }: MessageEvent<ArrayBuffer>) => {
      const [channel] = new Uint8Array(data);
      if (channel === stdout) this.onmessage?.({ data: data.slice(1) });
      else if (channel === outcome) why = JSON.parse(new TextDecoder().decode(data.slice(1))).message ?? "the VM has closed it";
    };
    this.ended = new Promise((end) => {
      this.wire.onclose = (event) => {
        this.onclose?.(event);
        end(why);
      };
    });
  }

  get readyState(): number {
    return this.wire.readyState;
  }

  send(data: Uint8Array): void {
    const message = new Uint8Array(data.length + 1).fill(stdin);
    message.set(data, 1);
    if (this.readyState === WebSocket.OPEN) this.wire.send(message);
  }

  close(): void {
    this.wire.close();
  }
}

/** Shows a stream in an element, and returns what takes it away. */
type Show = (into: HTMLElement, vm: VM, connect: () => Channel) => Promise<{ leave: () => void; keys?: () => void }>;

const showSerial: Show = async (into, vm, connect) => {
  const [{ Terminal }, { FitAddon }, log] = await Promise.all([
    import("@xterm/xterm"),
    import("@xterm/addon-fit"),
    readText(subresource(vm.metadata, "log")).catch(() => ""),
  ]);
  const [terminal, fit] = [new Terminal({ fontFamily: "ui-monospace, monospace", fontSize: 14, minimumContrastRatio: 4.5, scrollback: 5000 }), new FitAddon()];
  const resizes = new ResizeObserver(() => fit.fit());
  terminal.loadAddon(fit);
  terminal.open(into);
  fit.fit();
  resizes.observe(into);
  // The terminal has the Tab key, so this is the keyboard's way out.
  terminal.attachCustomKeyEventHandler((event) => !(event.key === "Tab" && event.shiftKey));
  // The log has old questions to a terminal, whose answers must not reach the guest.
  await new Promise<void>((done) => terminal.write(log.slice(-replayed), done));
  const channel = connect();
  channel.onmessage = ({ data }) => terminal.write(new Uint8Array(data));
  terminal.onData((text) => channel.send(new TextEncoder().encode(text)));
  terminal.focus();
  return {
    leave: () => {
      resizes.disconnect();
      channel.close();
      terminal.dispose();
    },
  };
};

const showScreen: Show = async (into, _, connect) => {
  const { default: RFB } = await import("@novnc/novnc");
  const channel = connect();
  const viewer = Object.assign(new RFB(into, channel), { scaleViewport: true, background: "black" });
  return { leave: () => channel.close(), keys: () => viewer.sendCtrlAltDel() };
};

export function Stream({ vm, screen }: { vm: VM; screen: boolean }): VNode {
  const element = useRef<HTMLDivElement>(null);
  const [status, setStatus] = useState("Connecting…");
  const [tries, setTries] = useState(0);
  const [view, setView] = useState<Awaited<ReturnType<Show>>>();
  const boot = vm.status?.powerState === "On" && vm.status.bootID;
  useEffect(() => {
    if (!boot || !element.current) return;
    let [retry, left] = [0, false];
    const connect = () => {
      const channel = new Channel(vm, screen, () => setStatus(screen ? "Connected." : "Connected. Press Enter for a prompt, and Shift+Tab to leave."));
      void channel.ended.then((why) => {
        if (left) return;
        setStatus(`${sentence(why)}. Trying again…`);
        retry = setTimeout(() => setTries(tries + 1), retryPause);
      });
      return channel;
    };
    const showing = (screen ? showScreen : showSerial)(element.current, vm, connect);
    showing.then(setView, (error) => setStatus(messageOf(error)));
    return () => {
      left = true;
      clearTimeout(retry);
      void showing.then((shown) => shown.leave());
    };
  }, [boot, screen, tries]);
  if (!boot) return <Empty>The VM is off. Start it to see its {screen ? "screen" : "console"}.</Empty>;
  return (
    <>
      <div class="row">
        <p role="status" class="muted">
          {status}
        </p>
        {view?.keys && <Button onClick={view.keys}>Send Ctrl+Alt+Del</Button>}
      </div>
      <div class="stream" ref={element} />
    </>
  );
}
