// Questions before something is lost, and word of how an action went.
import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { messageOf } from "../api";
import { sentence } from "../words";

interface Question {
  title: string;
  /** What will be lost. */
  loss: string[];
  verb: string;
}

interface Notice {
  text: string;
  failed: boolean;
}

const noticeTime = 4000;

let ask: (question: Question & { answer: (yes: boolean) => void }) => void = () => {};
let tell: (notice: Notice) => void = () => {};

export const confirm = (question: Question): Promise<boolean> => new Promise((answer) => ask({ ...question, answer }));

/** Shows the failure of an action until it is dismissed. */
export async function attempt(action: () => Promise<unknown>, success = ""): Promise<void> {
  try {
    await action();
    if (success) tell({ text: success, failed: false });
  } catch (error) {
    tell({ text: sentence(messageOf(error)), failed: true });
  }
}

export function Dialogs(): VNode {
  const [question, setQuestion] = useState<Parameters<typeof ask>[0]>();
  const [notice, setNotice] = useState<Notice>();
  const dialog = useRef<HTMLDialogElement>(null);
  [ask, tell] = [setQuestion, setNotice];
  useEffect(() => question && dialog.current?.showModal(), [question]);
  useEffect(() => {
    const timer = notice?.failed === false ? setTimeout(() => setNotice(undefined), noticeTime) : 0;
    return () => clearTimeout(timer);
  }, [notice]);
  const closed = () => {
    question?.answer(dialog.current?.returnValue === "yes");
    setQuestion(undefined);
  };
  return (
    <>
      {question && (
        <dialog ref={dialog} onClose={closed} aria-labelledby="question">
          <h2 id="question">{question.title}</h2>
          {question.loss.map((line) => (
            <p key={line}>{line}</p>
          ))}
          <div class="actions">
            <button type="button" onClick={() => dialog.current?.close()}>
              Cancel
            </button>
            <button type="button" class="danger solid" onClick={() => dialog.current?.close("yes")}>
              {question.verb}
            </button>
          </div>
        </dialog>
      )}
      <div role="status">
        {notice && (
          <div class={`notice ${notice.failed ? "bad" : "good"}`}>
            <span>{notice.text}</span>
            <button type="button" onClick={() => setNotice(undefined)}>
              Dismiss
            </button>
          </div>
        )}
      </div>
    </>
  );
}
