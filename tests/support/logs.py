"""Logs in each dialect's wording, with scores that the tests choose."""

import json

RAW = {0: 10.125, 1: 41.5, 2: 63.875, 3: 58.25}
EMA = {0: 1.0, 1: 30.25, 2: 55.5, 3: 66.125}


def _swin(epoch, wording):
    head = "[2025-03-01 10:00:00 tiny] (main.py 1): INFO "
    lines = [
        f"Train: [{epoch}/4][{i}/8]\teta 0:00:01 lr 0.001\ttime 0.1 (0.1)\tloss {4 - epoch}.{i}000 ({4 - epoch}.9000)\t"
        "loss_scale 1024.0 (1024.0)\tmem 1MB"
        for i in (0, 4)
    ]
    lines += [
        f" * Acc@1 {RAW[epoch]:.3f} Acc@5 90.250",
        *wording[0],
        f" * Acc@1 {EMA[epoch]:.3f} Acc@5 80.750",
        *wording[1],
    ]
    return "".join(f"{head}{line}\n" for line in lines)


def vmamba(epochs=RAW):
    same = "Accuracy of the network on the 100 test images: 1.0%"
    return "".join(_swin(e, ([same, "Max accuracy: 1.00%"], [same, "Max accuracy ema: 1.00%"])) for e in epochs)


def convnext():
    return "".join(
        f"Epoch: [{e}]  [0/8]  eta: 0:00:01  lr: 0.001  loss: {4 - e}.0000 ({4 - e}.9000)  time: 0.1\n"
        f"Epoch: [{e}] Total time: 0:00:01 (0.1 s / it)\n"
        f"* Acc@1 {RAW[e]:.3f} Acc@5 90.250 loss 1.500\nAccuracy of the model on the 100 test images: 1.0%\n"
        "Max accuracy: 1.00%\n"
        f"* Acc@1 {EMA[e]:.3f} Acc@5 80.750 loss 1.750\nAccuracy of the model EMA on 100 test images: 1.0%\n"
        for e in RAW
    )


def json_lines(ema_key="test_acc1_ema"):
    rows = ({"train_loss": 4.9 - e, "test_acc1": RAW[e], ema_key: EMA[e], "epoch": e} for e in RAW)
    return "".join(json.dumps(row) + "\n" for row in rows)


def summary():
    return "epoch,train_loss,eval_loss,eval_top1\r\n" + "".join(
        f"{e},{4.9 - e:.3f},1.500,{RAW[e]:.3f}\r\n" for e in RAW
    )


def mmengine(metric="accuracy/top1", scale=1):
    head = "2025/03/01 10:00:00 - mmengine - INFO - "
    return "".join(
        f"{head}Epoch(train) [{e + 1}][4/8]  lr: 1.0e-03  eta: 0:00:01  loss: {4 - e}.4000  loss_cls: 0.1000\n"
        f"{head}Epoch(val) [{e + 1}][2/2]    {metric}: {RAW[e] * scale:.5f}  data_time: 0.0010  time: 0.0100\n"
        for e in RAW
    )


def trainer():
    rows = [
        row
        for e in RAW
        for row in ({"loss": 4.0 - e, "step": 10 * e + 10}, {"eval_accuracy": RAW[e] / 100, "step": 10 * e + 10})
    ]
    rows += [{"step": 40, "train_runtime": 1.0}, {"eval_accuracy": RAW[2] / 100, "step": 40}]
    return json.dumps({"global_step": 40, "log_history": rows}, indent=2) + "\n"
