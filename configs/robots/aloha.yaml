# ALOHA: two ViperX arms. Grippers are stored from 0 (closed) to 1 (open).
fps: 50
joints: [
  left_waist, left_shoulder, left_elbow, left_forearm_roll, left_wrist_angle, left_wrist_rotate, left_gripper,
  right_waist, right_shoulder, right_elbow, right_forearm_roll, right_wrist_angle, right_wrist_rotate, right_gripper,
]
